#compdef tensorferry
_tensorferry() {
  local -a typed found
  typed=("${(@)words[2,CURRENT]}")
  [[ $QISUFFIX ]] || typed[-1]+=$compstate[quote]
  typed=("${(@Q)typed}")
  found=(${(f)"$(tensorferry __complete "${(@)typed/#\~/$HOME}" 2>/dev/null)"})
  if (( $#found )); then compadd -- $found; else compset -P '--*='; _files; fi
}
if [[ $funcstack[1] == _tensorferry ]]; then _tensorferry "$@"; else compdef _tensorferry tensorferry; fi
