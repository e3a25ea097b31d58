function __tensorferry_complete
    set -l typed (commandline -ct)
    set -l plain (string unescape -- "$typed")
    set -l words (commandline -opc | string replace -r '^~' $HOME)
    set -l found (tensorferry __complete $words[2..] "$plain" 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$typed"
    end
end
complete -c tensorferry -f -a '(__tensorferry_complete)'
