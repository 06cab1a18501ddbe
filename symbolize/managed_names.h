/* Names the methods of an assembly after the source that they were compiled from. */
#pragma once

#include "symbolize/managed_lines.h"

struct managed_names {
    const struct metadata *metadata;
    uint32_t *types;    /* for each method, the type that has it */
    uint32_t *outers;   /* for each type, the one that it is nested in, or 0 */
    uint32_t *kickoffs; /* for each type that is a state machine, the method that it replaces */
};

void managed_names_init(struct managed_names *names, const struct assembly *assembly,
                        const struct managed_lines *lines);
void managed_names_deinit(struct managed_names *names);

/* The async method or iterator that `method` is a part of; otherwise `method` itself. */
uint32_t managed_names_author(const struct managed_names *names, uint32_t method);

/* Whether it, or its type, has type parameters. */
bool managed_names_is_generic(const struct managed_names *names, uint32_t method);

/* As the metadata has it: "Shop.Cart/<>c::<Total>b__2_0(Item;int)". It holds no comma. */
char *managed_names_linkage(const struct managed_names *names, uint32_t method);

/* "Shop.Cart.Total(Item, int)"; for a lambda at `line`, "Shop.Cart.Total.lambda@12(Item)". */
char *managed_names_title(const struct managed_names *names, uint32_t method, uint32_t line);
