# Completion for fish. The program lists the candidates; if it has none, fish completes a path.
function __phasor_candidates
    set -l words (commandline -opc)
    set -l word (commandline -ct)
    $words[1] --complete $words[2..] "$word" 2>/dev/null | string match -r '.+'
end
complete -c phasor -n '__phasor_candidates >/dev/null' -f -a '(__phasor_candidates)'
