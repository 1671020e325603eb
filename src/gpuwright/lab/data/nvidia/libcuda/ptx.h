/* An interpreter for a little PTX: one kernel of 32-bit and 64-bit integer arithmetic, without branches. */
#include <stdbool.h>
#include <stdint.h>

enum { MAX_NAME = 32, MAX_NAMES = 8, MAX_REGISTERS = 256, MAX_INSTRUCTIONS = 256 };

/* A parameter, or a numbered set of registers such as %r<7>. */
struct declaration {
    char name[MAX_NAME];
    unsigned bits, count, first;
};

struct operand {
    enum { NUMBER, REGISTER, SPECIAL, PARAMETER } kind;
    uint64_t value;
};

struct instruction {
    const struct form *form;
    struct operand operands[4];
};

struct kernel {
    char name[MAX_NAME];
    unsigned target; /* 75 for sm_75 */
    unsigned n_parameters, n_sets, n_registers, n_instructions;
    struct declaration parameters[MAX_NAMES], sets[MAX_NAMES];
    struct instruction instructions[MAX_INSTRUCTIONS];
};

/* The host's address of some bytes of the card's memory, or NULL if they are not allocated. */
typedef void *(*translator)(uint64_t address, uint64_t size);

/* Fill in a zeroed kernel. False if the text is not valid, or uses more than is simulated. */
bool ptx_parse(const char *text, struct kernel *kernel);

/* Run one thread. False if it touches memory that it must not. */
bool ptx_run(const struct kernel *kernel, void **parameters, const unsigned special[4], translator memory);
