/* cmocka, whose fail() replaces the one of base/error.h. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#undef fail
#include <cmocka.h>
