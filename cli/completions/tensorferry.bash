_tensorferry() {
  # COMP_WORDS keeps quotes and is cut at each : and =, so the line is split here, with nothing evaluated.
  # A reply replaces what follows such a cut or an open quote: all but the first $kept letters of the last word.
  local line=${COMP_LINE:0:COMP_POINT} words=() word='' quote='' kept=0 kept_unquoted=0 letter at
  for ((at = 0; at < ${#line}; at++)); do
    letter=${line:at:1}
    case $quote$letter in
      [[:space:]]) [[ $word ]] && words+=("$word"); word='' kept=0 ;;
      \\) ((at++)); word+=${line:at:1} ;;
      \"\\) [[ ${line:at+1:1} == [\$\`\"\\] ]] && ((at++)); word+=${line:at:1} ;;
      [\"\']) quote=$letter kept_unquoted=$kept kept=${#word} ;;
      \"\" | \'\') quote='' kept=$kept_unquoted ;;
      [:=]) word+=$letter; [[ $COMP_WORDBREAKS == *$letter* ]] && kept=${#word} ;;
      @) [[ $COMP_WORDBREAKS == *@* ]] && kept=${#word}; word+=@ ;;
      *) word+=$letter ;;
    esac
  done
  words=("${words[@]:1}" "$word")
  COMPREPLY=()
  # bash inserts a reply as it is, and a tensor's name may hold anything. In quotes, only what they make harmless is offered.
  while IFS= read -r word; do
    word=${word:kept}
    case $quote in
      \') [[ $word == *\'* ]] && continue ;;
      \") [[ $word == *[\"\$\`\\!]* ]] && continue ;;
      *) [[ $word ]] && printf -v word %q "$word" ;;
    esac
    COMPREPLY+=("$word")
  done < <(tensorferry __complete "${words[@]/#\~/$HOME}" 2>/dev/null)
}
complete -o default -F _tensorferry tensorferry
