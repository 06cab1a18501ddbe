# Fills in docs/commands.md. See help.awk.

function prose(words) {
    gsub(/[*|]/, "\\\\&", words)
    gsub(/--[a-z][a-z-]*(=[A-Z_]+)?/, "`&`", words)
    return words
}

function print_row(head, words) {
    gsub(/\|/, "\\\\&", head)
    print "| `" head "` | " prose(words) " |"
}

function print_option(option,    head) {
    head = (letter[option] == "" ? "" : "-" letter[option] ", ") "--" name[option]
    print_row(head (value[option] == "" ? "" : " " value[option]), text[option])
}

function print_example(block,    example, caption, count, index_) {
    count = split_examples(block, example, caption)
    print "\n```"
    for (index_ = 1; index_ <= count; index_++)
        print caption[index_] == "" ? example[index_] : sprintf("%-58s # %s", example[index_], caption[index_])
    print "```"
}

function print_command(number,    index_, item) {
    print "\n## " command[number] "\n\n```"
    for (index_ = 1; kind[number, index_] == "usage"; index_++)
        print text[number, index_]
    print "```"
    for (; index_ <= items[number]; index_++) {
        item = number SUBSEP index_
        if (lists_commands(number, index_))
            continue
        if (kind[item] == "option" && kind[number, index_ - 1] != "option")
            print "\n| Option | Meaning |\n|---|---|"
        if (kind[item] == "option")
            print_option(item)
        else if (kind[item] == "example")
            print_example(text[item])
        else
            print "\n" prose(text[item])
    }
}

function print_topic(number,    index_) {
    print "\n## " title[number] "\n\n| | Meaning |\n|---|---|"
    for (index_ = 1; index_ <= rows[number]; index_++)
        print_row(term[number, index_], meaning[number, index_])
}

function print_link(heading,    anchor) {
    anchor = tolower(heading)
    gsub(/ /, "-", anchor)
    print (links++ ? "· " : "") "[" heading "](#" anchor ")"
}

function fill(marker,    number) {
    for (number = 1; number <= commands; number++)
        if (marker == "@CONTENTS@")
            print_link(command[number])
        else if (marker == "@COMMANDS@")
            print_command(number)
    for (number = 1; number <= topics; number++)
        if (marker == "@CONTENTS@")
            print_link(title[number])
        else if (marker == "@TOPICS@")
            print_topic(number)
}
