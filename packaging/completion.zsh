#compdef phasor
# Completion for zsh. The program lists the candidates; if it has none, zsh completes a path.
local -a candidates=(${(f)"$(${~words[1]} --complete "${(@)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
if (( $#candidates )); then
    compadd -a candidates
else
    compset -P 1 '--*='
    _files
fi
