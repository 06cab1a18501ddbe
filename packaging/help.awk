# Reads the --help of every command, for the scripts that write the references and completions.
#
# The input is a template, then the texts, each after a line "@COMMAND name". A text has lines of
# usage, paragraphs, headings that end in a colon, indented examples, and rows of options.
# For each command C in 1..commands, item I in 1..items[C] has a kind[C, I] and a text[C, I].
# An option also has a letter, a name and a value, which is the placeholder of its argument.
#
# What holds for all commands follows, after lines "@TOPIC title". Topic T in 1..topics has a
# title[T], and rows R in 1..rows[T] of a term[T, R] and, two spaces or more on, a meaning[T, R].

FNR == NR {
    template[++template_lines] = $0
    next
}

$1 == "@COMMAND" {
    command[++commands] = $2
    last = ""
    next
}

$1 == "@TOPIC" {
    title[++topics] = substr($0, 8)
    next
}

topics && match($0, /  +/) {
    term[topics, ++rows[topics]] = substr($0, 1, RSTART - 1)
    meaning[topics, rows[topics]] = substr($0, RSTART + RLENGTH)
    next
}

function add(what, words) {
    item = commands SUBSEP (++items[commands])
    kind[item] = last = what
    text[item] = words
}

function trimmed(words) {
    sub(/^ +/, "", words)
    return words
}

# Options that share a row, as in "--one A, --two B  text", each get the text.
function add_option(row,    short, long, placeholder, rest) {
    if (row ~ /^-., /) {
        short = substr(row, 2, 1)
        row = substr(row, 5)
    }
    match(row, /^--[a-z0-9-]+/)
    long = substr(row, 3, RLENGTH - 2)
    row = substr(row, RLENGTH + 1)
    if (match(row, /^ [^ ]+/)) {
        placeholder = substr(row, 2, RLENGTH - 1)
        row = substr(row, RLENGTH + 1)
    }
    if (sub(/,$/, "", placeholder) || sub(/^,/, "", row)) {
        rest = trimmed(row)
        sub(/^ --([^ ]| [^ ])*/, "", row)
    }
    add("option", trimmed(row))
    letter[item] = short
    name[item] = long
    value[item] = placeholder
    if (rest != "")
        add_option(rest)
}

/^$/ { last = ""; next }
/^Usage: / { add("usage", substr($0, 8)); next }
/^ / && last == "usage" { add("usage", trimmed($0)); next }
/^ +(-., )?--[a-z]/ && !/^          / { add_option(trimmed($0)); next }
/^          / && last == "option" { text[item] = text[item] " " trimmed($0); next }
/^ / && last == "example" { text[item] = text[item] "\n" substr($0, 3); next }
/^ / { add("example", substr($0, 3)); next }
last == "paragraph" { text[item] = text[item] " " $0; next }
{ add(/:$/ ? "heading" : "paragraph", $0) }

# What an option's argument is: "" for none, "pid", "folder", "file", "other", or "=" and its words.
function argument(option,    words) {
    words = value[option]
    if (words == "")
        return ""
    if (words == "PID")
        return "pid"
    if (words ~ /^(DIR|FOLDER)$/)
        return "folder"
    if (words ~ /^(FILE|PATH|PATCH|OUT)$/)
        return "file"
    if (words !~ /[a-z]\|[a-z]/) {
        words = text[option]
        sub(/ \(default\)/, "", words)
        if (!match(words, /(^| )([a-z-]+, )+[a-z-]+ or [a-z-]+$/))
            return "other"
        words = trimmed(substr(words, RSTART))
    }
    gsub(/\||, | or /, " ", words)
    return "=" words
}

# Cuts a block of examples into example[1..N] and caption[1..N], and returns N. A caption stands
# two spaces or more after its command, or on the next row.
function split_examples(block, example, caption,    count, row, index_, gap, found) {
    count = split(block, row, "\n")
    for (index_ = 1; index_ <= count; index_++) {
        if (row[index_] ~ /^ /) {
            caption[found] = trimmed(row[index_])
            continue
        }
        gap = match(row[index_], /  +/)
        example[++found] = gap ? substr(row[index_], 1, gap - 1) : row[index_]
        caption[found] = gap ? trimmed(substr(row[index_], gap)) : ""
    }
    return found
}

# The list of the other commands, which says less than their own sections in a reference.
function lists_commands(number, index_) {
    return text[number, index_] ~ /^Other commands/ || text[number, index_ - 1] ~ /^Other commands/
}

# The words that a command takes in place of files, from a usage such as "status|mark NAME|stop".
function verbs(number,    words) {
    if (!match(text[number, 1], /\] [a-z]+\|[a-zA-Z| ]+$/))
        return ""
    words = substr(text[number, 1], RSTART + 2)
    gsub(/ [A-Z]+/, "", words)
    gsub(/\|/, " ", words)
    return words
}

# The including script defines fill(), which prints what a line "@NAME@" of the template stands for.
END {
    for (line = 1; line <= template_lines; line++) {
        sub(/@VERSION@/, version, template[line])
        if (template[line] ~ /^@[A-Z]+@$/)
            fill(template[line])
        else
            print template[line]
    }
}
