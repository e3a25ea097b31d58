_tensorferry() {
  local word words=("${COMP_WORDS[@]:1:COMP_CWORD}")
  COMPREPLY=()
  # bash inserts a reply as it is, and a tensor's name may hold anything.
  while IFS= read -r word; do
    printf -v 'COMPREPLY[${#COMPREPLY[@]}]' %q "$word"
  done < <(tensorferry __complete "${words[@]/#\~/$HOME}" 2>/dev/null)
}
complete -o default -F _tensorferry tensorferry
