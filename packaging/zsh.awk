# Fills in the completion for zsh. See help.awk.

function quoted(words) {
    gsub(/'/, "'\"'\"'", words)
    return "'" words "'"
}

function escaped(words) {
    gsub(/\[|\]|:|\\/, "\\\\&", words)
    return words
}

function action(option,    what) {
    what = argument(option)
    if (what ~ /^=/)
        return "(" substr(what, 2) ")"
    return what == "pid" ? "_pids" : what == "folder" ? "_files -/" : what == "file" ? "_files" : " "
}

function print_option(option,    has_value, rest) {
    has_value = value[option] != ""
    rest = "[" escaped(text[option]) "]" (has_value ? ":" escaped(value[option]) ":" action(option) : "")
    print "        " quoted("*--" name[option] (has_value ? "=" : "") rest)
    if (letter[option] != "")
        print "        " quoted("-" letter[option] (has_value ? "+" : "") rest)
}

function summary(number,    index_, words) {
    for (index_ = 1; index_ < items[number] && kind[number, index_] != "paragraph"; index_++)
        continue
    words = text[number, index_]
    sub(/[.:]( .*)?$/, "", words)
    return words
}

function fill(marker,    number, index_) {
    for (number = 1; number <= commands; number++) {
        if (marker == "@COMMANDS@") {
            print "    " quoted(command[number] ":" summary(number))
            continue
        }
        print "    (" command[number] ") specifications=("
        for (index_ = 1; index_ <= items[number]; index_++)
            if (kind[number, index_] == "option")
                print_option(number SUBSEP index_)
        print "        " quoted(verbs(number) == "" ? "*:file:_files" : "1:verb:(" verbs(number) ")")
        print "    ) ;;"
    }
}
