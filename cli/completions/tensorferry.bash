_tensorferry() {
  # COMP_WORDS keeps quotes and is cut at each : and =, so this function splits the line itself, and evaluates nothing.
  # bash replaces only the text after such a cut or an open quote, so a reply omits the word's first $kept letters.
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
  # bash inserts a reply unescaped, and a tensor's name may hold any character. Inside quotes, a name is offered only if
  # those quotes make it harmless.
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
