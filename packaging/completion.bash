# Completion for bash. The program lists the candidates; if it has none, bash completes a path.
_phasor() {
    local word words=()
    # Bash splits --name=value into three words.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word == = ]] || words+=("$word")
    done
    mapfile -t COMPREPLY < <("$1" --complete "${words[@]}" "${2#=}" 2>/dev/null)
}
complete -o default -F _phasor phasor
