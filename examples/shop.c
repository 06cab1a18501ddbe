/* The program of `make demo`: a shop that takes orders for ever. Some of its code is dead. */
#include <stdio.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))

struct order {
    int items;
    int cents;
    int by_fax;
};

static volatile int fax_is_connected;
static volatile long takings;

NOINLINE static int bulk_discount(const struct order *order)
{
    if (order->items > 1000)
        return order->cents / 2;
    return order->cents / 10;
}

NOINLINE static int shipping(const struct order *order)
{
    return order->cents > 5000 ? 0 : 499;
}

NOINLINE static void confirm_by_fax(const struct order *order)
{
    printf("dialling for %d items\n", order->items);
}

NOINLINE static void refund(const struct order *order)
{
    takings -= order->cents;
    printf("refunded %d cents\n", order->cents);
}

NOINLINE static void check_out(const struct order *order)
{
    if (order->cents < 0) {
        refund(order);
        return;
    }
    int total = order->cents + shipping(order);
    if (order->items >= 10)
        total -= bulk_discount(order);
    if (order->by_fax)
        confirm_by_fax(order);
    takings += total;
}

int main(void)
{
    for (int items = 1;; items = items % 20 + 1) {
        check_out(&(struct order){items, items * 750, fax_is_connected});
        usleep(5000);
    }
}
