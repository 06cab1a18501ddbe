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

# Help puts two columns side by side, which a manual page has no room for. A long command may come
# within one space of the second column, or push its text to the next row.
function print_example(rows,    count, row, index_, column, gap) {
    count = split(rows, row, "\n")
    for (index_ = 1; index_ <= count; index_++) {
        if (row[index_] ~ /^ /) {
            print roff(trimmed(row[index_]))
            continue
        }
        gap = match(row[index_], /  +/)
        if (gap)
            column = gap + RLENGTH - 1
        else if (column && row[index_ + 1] !~ /^ / && substr(row[index_], column, 1) == " ")
            gap = column
        print ".TP"
        print "\\fB" roff(gap ? substr(row[index_], 1, gap - 1) : row[index_]) "\\fR"
        if (gap)
            print roff(trimmed(substr(row[index_], gap)))
    }
}

function print_command(number,    index_, item) {
    print ".SH COVTRACE " toupper(command[number])
    for (index_ = 1; index_ <= items[number]; index_++) {
        item = number SUBSEP index_
        # The list of the other commands says less than their own sections.
        if (text[item] ~ /^Other commands/) {
            index_++
        } else if (kind[item] == "option") {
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
    for (number = 1; number <= commands; number++) {
        if (marker == "@COMMANDS@")
            print_command(number)
        for (index_ = 1; marker == "@USAGE@" && kind[number, index_] == "usage"; index_++)
            print roff(text[number, index_]) "\n.br"
    }
}
