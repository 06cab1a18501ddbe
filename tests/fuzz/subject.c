/* A seed for the targets that read ELF: small, with a table, inlined code and a cold part. */
extern int report(int value);

static inline int clamp(int value)
{
    return value < 0 ? report(value) : value;
}

__attribute__((cold, noinline)) static int complain(int value)
{
    return report(-value) + 1;
}

int choose(int kind, int count)
{
    char *scratch = __builtin_alloca(count);
    for (int index = 0; index < count; index++) {
        switch ((kind + index) & 7) {
        case 0:
            scratch[index] = (char)clamp(kind);
            break;
        case 1:
            kind += report(scratch != 0);
            break;
        case 2:
            return complain(index);
        case 3:
            kind *= clamp(count - kind);
            break;
        case 4:
            kind ^= report(kind);
            break;
        default:
            kind--;
        }
    }
    return report(kind);
}
