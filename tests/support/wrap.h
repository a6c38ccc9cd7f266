/* For a test that puts a function of its own in the place of another, with the linker's --wrap. */
#ifndef GW_TESTS_WRAP_H
#define GW_TESTS_WRAP_H

/* Declares real_NAME(), and wrapped_NAME() for the test to define. */
#define WRAP(name)                                         \
    __typeof__(name) real_##name __asm__("__real_" #name); \
    __typeof__(name) wrapped_##name __asm__("__wrap_" #name)

#endif
