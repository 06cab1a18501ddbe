# Fills in the manual page. See help.awk.

function roff(words) {
    gsub(/\\/, "\\e", words)
    gsub(/-/, "\\-", words)
    gsub(/'/, "\\(aq", words)
    gsub(/`/, "\\(ga", words)
    return words ~ /^\./ ? "\\&" words : words
}

function print_option(option) {
    print ".TP"
    if (letter[option] != "")
        printf "\\fB\\-%s\\fR, ", letter[option]
    printf "\\fB%s\\fR", roff("--" name[option])
    print value[option] == "" ? "" : " \\fI" roff(value[option]) "\\fR"
    print roff(text[option])
}

function print_entry(head, words) {
    print ".TP"
    print "\\fB" roff(head) "\\fR"
    if (words != "")
        print roff(words)
}

function print_example(block,    example, caption, count, index_) {
    count = split_examples(block, example, caption)
    for (index_ = 1; index_ <= count; index_++)
        print_entry(example[index_], caption[index_])
}

function print_command(number,    index_, item) {
    print ".SH COVTRACE " toupper(command[number])
    for (index_ = 1; index_ <= items[number]; index_++) {
        item = number SUBSEP index_
        if (lists_commands(number, index_))
            continue
        if (kind[item] == "option") {
            print_option(item)
        } else if (kind[item] == "example") {
            print_example(text[item])
        } else if (kind[item] != "usage") {
            if (kind[number, index_ - 1] != "usage")
                print ".PP"
            print roff(text[item])
        }
    }
}

function fill(marker,    number, index_) {
    for (number = 1; marker == "@TOPICS@" && number <= topics; number++) {
        print ".SH " toupper(title[number])
        for (index_ = 1; index_ <= rows[number]; index_++)
            print_entry(term[number, index_], meaning[number, index_])
    }
    for (number = 1; number <= commands; number++) {
        if (marker == "@COMMANDS@")
            print_command(number)
        for (index_ = 1; marker == "@USAGE@" && kind[number, index_] == "usage"; index_++)
            print roff(text[number, index_]) "\n.br"
    }
}
