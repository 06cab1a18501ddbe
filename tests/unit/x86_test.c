/* Decoding, and the allowlist of probe sites. */
#include "tests/unit/recordings.h"
#include "uprobes/instruction.h"

#define ADDRESS 0x1000

struct example {
    const char *hex;
    enum flow flow;
    enum site site;
};

static struct instruction decode(const char *hex, bool is_fixed)
{
    uint8_t bytes[16];
    size_t size = 0;
    for (char *end; *hex; hex = end)
        bytes[size++] = strtoul(hex, &end, 16);
    struct decoder *decoder = decoder_new(is_fixed);
    struct instruction instruction = decoder_decode(decoder, reader_make(bytes, size), ADDRESS);
    decoder_free(decoder);
    return instruction;
}

static void check(const struct example *examples, size_t count)
{
    for (const struct example *example = examples; example < examples + count; example++) {
        struct instruction found = decode(example->hex, false);
        if (found.flow != example->flow || found.site != example->site)
            fail_msg("%s has flow %d and site %d", example->hex, found.flow, found.site);
    }
}

static void common_instructions_are_sites(UNUSED_STATE)
{
    static const struct example examples[] = {
        {"eb 10", FLOW_JUMP, SITE_EMULATED},
        {"0f 84 10 0 0 0", FLOW_BRANCH, SITE_EMULATED},
        {"e8 10 0 0 0", FLOW_CALL, SITE_EMULATED},
        {"67 e8 10 0 0 0", FLOW_CALL, SITE_EMULATED}, /* as the linker relaxes a call */
        {"41 54", FLOW_NEXT, SITE_EMULATED},          /* push r12 */
        {"90", FLOW_NOP, SITE_EMULATED},
        {"f3 c3", FLOW_RETURN, SITE_STEPPED},
        {"ff e0", FLOW_INDIRECT, SITE_STEPPED},
        {"64 48 8b 04 25 28 0 0 0", FLOW_NEXT, SITE_STEPPED}, /* a load through fs */
        {"f2 0f 58 c1", FLOW_NEXT, SITE_STEPPED},             /* addsd */
        {"66 0f 38 00 c1", FLOW_NEXT, SITE_STEPPED},          /* pshufb */
    };
    check(examples, COUNT_OF(examples));
}

static void hazards_are_never_sites(UNUSED_STATE)
{
    static const struct example examples[] = {
        {"f0 48 ff 00", FLOW_NEXT, SITE_UNSAFE},         /* lock inc */
        {"3e ff e0", FLOW_INDIRECT, SITE_UNSAFE},        /* notrack jmp */
        {"2e 74 10", FLOW_BRANCH, SITE_UNSAFE},          /* a hinted branch */
        {"66 66 48 e8 0 0 0 0", FLOW_CALL, SITE_UNSAFE}, /* the call to __tls_get_addr */
        {"e3 10", FLOW_BRANCH, SITE_UNSAFE},             /* jrcxz */
        {"c7 f8 10 0 0 0", FLOW_BRANCH, SITE_UNSAFE},    /* xbegin */
        {"c5 f8 77", FLOW_NEXT, SITE_UNSAFE},            /* vzeroupper */
        {"c5 fe 7f 00", FLOW_NEXT, SITE_UNSAFE},         /* vmovdqu */
        {"62 f1 fe 48 7f 00", FLOW_NEXT, SITE_UNSAFE},   /* vmovdqu64 */
        {"0f 05", FLOW_CALL, SITE_UNSAFE},               /* syscall */
        {"cd 80", FLOW_CALL, SITE_UNSAFE},
        {"9c", FLOW_NEXT, SITE_UNSAFE},       /* pushf */
        {"8e d0", FLOW_NEXT, SITE_UNSAFE},    /* mov ss */
        {"49 90", FLOW_NEXT, SITE_UNSAFE},    /* xchg rax, r8 */
        {"f3 90", FLOW_NEXT, SITE_UNSAFE},    /* pause */
        {"f3 48 ab", FLOW_NEXT, SITE_UNSAFE}, /* rep stos */
        {"0f ae f0", FLOW_NEXT, SITE_UNSAFE}, /* mfence */
        {"0f 01 f9", FLOW_NEXT, SITE_UNSAFE}, /* rdtscp */
        {"66 90", FLOW_NOP, SITE_UNSAFE},
        {"0f 1f 44 0 0", FLOW_NOP, SITE_UNSAFE},
        {"f3 0f 1e fa", FLOW_NOP, SITE_UNSAFE}, /* endbr64 */
        {"0f 0b", FLOW_TRAP, SITE_UNSAFE},
        {"cc", FLOW_TRAP, SITE_UNSAFE},
        {"48 c7 c0 0f 0 0 0 0f 05", FLOW_NEXT, SITE_UNSAFE}, /* the return from a signal */
        {"b8 0f 0 0 0 0f 05", FLOW_NEXT, SITE_UNSAFE},
        {"06", FLOW_INVALID, SITE_UNSAFE},
        {"e8 10", FLOW_INVALID, SITE_UNSAFE}, /* cut short */
    };
    check(examples, COUNT_OF(examples));
}

static void operands_become_addresses(UNUSED_STATE)
{
    assert_int_equal(decode("eb fe", false).target, ADDRESS);
    assert_int_equal(decode("48 8d 05 10 0 0 0", false).reference, ADDRESS + 7 + 0x10);
    const char *through_table = "ff 24 c5 0 20 40 0";
    assert_int_equal(decode(through_table, true).reference, 0x402000);
    assert_int_equal(decode(through_table, false).reference, 0);
    assert_true(decode(through_table, true).may_switch);
    assert_false(decode("ff 25 10 0 0 0", false).may_switch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(common_instructions_are_sites),
        cmocka_unit_test(hazards_are_never_sites),
        cmocka_unit_test(operands_become_addresses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
