# Fills in the completion for bash. See help.awk.

function print_cases(number,    index_, option, all, spellings) {
    for (index_ = 1; index_ <= items[number]; index_++) {
        option = number SUBSEP index_
        if (kind[option] != "option")
            continue
        all = all "--" name[option] " "
        spellings = "'" command[number] " --" name[option] "'"
        if (letter[option] != "")
            spellings = spellings " | '" command[number] " -" letter[option] "'"
        if (argument(option) != "")
            printf "    %s) echo '%s' ;;\n", spellings, argument(option)
    }
    printf "    '%s options') echo '=%s--help' ;;\n", command[number], all
    if (verbs(number) != "")
        printf "    '%s operands') echo '=%s' ;;\n", command[number], verbs(number)
}

function fill(marker,    number, names) {
    for (number = 1; number <= commands; number++) {
        print_cases(number)
        names = names " " command[number]
    }
    printf "    commands) echo '=%s' ;;\n", trimmed(names)
}
