#include "ptx.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum action { MOVE, ADD, MULTIPLY, MULTIPLY_ADD, LOAD_PARAMETER, LOAD, STORE, RETURN };

/* Operands: w is 32 bits wide and d is 64; a is [register] and p is [parameter]. */
static const struct form {
    const char *name;
    enum action action;
    const char *operands;
} FORMS[] = {
    {"mov.u32", MOVE, "ww"},
    {"cvta.to.global.u64", MOVE, "dd"},
    {"add.u32", ADD, "www"},
    {"add.u64", ADD, "ddd"},
    {"mul.wide.u32", MULTIPLY, "dww"},
    {"mad.lo.u32", MULTIPLY_ADD, "wwww"},
    {"ld.param.u32", LOAD_PARAMETER, "wp"},
    {"ld.param.u64", LOAD_PARAMETER, "dp"},
    {"ld.global.u32", LOAD, "wa"},
    {"st.global.u32", STORE, "aw"},
    {"ret", RETURN, ""},
};
static const char *const SPECIALS[] = {"%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x"};

/* Skip white space and this text, if it comes next. */
static bool take(const char **at, const char *text) {
    *at += strspn(*at, " \t\n");
    if (strncmp(*at, text, strlen(text))) return false;
    *at += strlen(text);
    return true;
}

static bool take_word(const char **at, char word[MAX_NAME]) {
    int length = 0;
    sscanf(*at, " %31[%._a-zA-Z0-9]%n", word, &length);
    *at += length;
    return length > 0;
}

static bool take_number(const char **at, unsigned *number) {
    int length = 0;
    sscanf(*at, "%u%n", number, &length);
    *at += length;
    return length > 0;
}

static bool take_declaration(const char **at, struct declaration *one) {
    return take(at, ".u") && take_number(at, &one->bits) && (one->bits == 32 || one->bits == 64) &&
           take_word(at, one->name);
}

static bool find_register(const struct kernel *kernel, const char *word, unsigned bits, struct operand *found) {
    for (const struct declaration *set = kernel->sets; set < kernel->sets + kernel->n_sets; set++) {
        const char *rest = word;
        unsigned number;
        if (take(&rest, set->name) && take_number(&rest, &number) && !*rest) {
            *found = (struct operand){REGISTER, set->first + number};
            return number < set->count && set->bits == bits;
        }
    }
    return false;
}

static bool take_operand(const char **at, const struct kernel *kernel, const struct form *form, unsigned position,
                         struct operand *found) {
    char word[MAX_NAME], kind = form->operands[position];
    if (kind == 'a' || kind == 'p') {
        if (!(take(at, "[") && take_word(at, word) && take(at, "]"))) return false;
        if (kind == 'a') return find_register(kernel, word, 64, found);
        for (unsigned i = 0; i < kernel->n_parameters; i++) {
            *found = (struct operand){PARAMETER, i};
            if (!strcmp(word, kernel->parameters[i].name))
                return kernel->parameters[i].bits == (form->operands[0] == 'd' ? 64u : 32u);
        }
        return false;
    }
    unsigned number;
    if (position > 0 && take_number(at, &number)) {
        *found = (struct operand){NUMBER, number};
        return true;
    }
    if (!take_word(at, word)) return false;
    for (unsigned i = 0; i < 4; i++) {
        *found = (struct operand){SPECIAL, i};
        if (!strcmp(word, SPECIALS[i])) return form->action == MOVE && kind == 'w' && position > 0;
    }
    return find_register(kernel, word, kind == 'd' ? 64 : 32, found);
}

static bool take_registers(const char **at, struct kernel *kernel) {
    if (kernel->n_sets == MAX_NAMES) return false;
    struct declaration *set = &kernel->sets[kernel->n_sets++];
    if (!(take_declaration(at, set) && take(at, "<") && take_number(at, &set->count) && take(at, ">"))) return false;
    set->first = kernel->n_registers;
    kernel->n_registers += set->count;
    return set->count <= MAX_REGISTERS - set->first;
}

static bool take_instruction(const char **at, struct kernel *kernel) {
    char word[MAX_NAME];
    if (kernel->n_instructions == MAX_INSTRUCTIONS || !take_word(at, word)) return false;
    struct instruction *one = &kernel->instructions[kernel->n_instructions++];
    for (unsigned i = 0; i < sizeof FORMS / sizeof *FORMS; i++)
        if (!strcmp(word, FORMS[i].name)) one->form = &FORMS[i];
    if (!one->form) return false;
    for (unsigned i = 0; one->form->operands[i]; i++)
        if ((i && !take(at, ",")) || !take_operand(at, kernel, one->form, i, &one->operands[i])) return false;
    return true;
}

bool ptx_parse(const char *text, struct kernel *kernel) {
    const char **at = &text;
    char version[MAX_NAME];
    if (!(take(at, ".version") && take_word(at, version) && take(at, ".target") && take(at, "sm_") &&
          take_number(at, &kernel->target) && take(at, ".address_size") && take(at, "64") && take(at, ".visible") &&
          take(at, ".entry") && take_word(at, kernel->name) && take(at, "(")))
        return false;
    do {
        if (kernel->n_parameters == MAX_NAMES || !take(at, ".param") ||
            !take_declaration(at, &kernel->parameters[kernel->n_parameters++]))
            return false;
    } while (take(at, ","));
    if (!(take(at, ")") && take(at, "{"))) return false;
    while (!take(at, "}"))
        if (!(take(at, ".reg") ? take_registers(at, kernel) : take_instruction(at, kernel)) || !take(at, ";"))
            return false;
    return take(at, "") && !*text;
}

bool ptx_run(const struct kernel *kernel, void **parameters, const unsigned special[4], translator memory) {
    uint64_t registers[MAX_REGISTERS] = {0};
    for (unsigned n = 0; n < kernel->n_instructions; n++) {
        const struct instruction *one = &kernel->instructions[n];
        uint64_t in[4] = {0}, out = 0;
        for (unsigned i = 0; one->form->operands[i]; i++) {
            uint64_t value = one->operands[i].value;
            switch (one->operands[i].kind) {
            case NUMBER: in[i] = value; break;
            case REGISTER: in[i] = registers[value]; break;
            case SPECIAL: in[i] = special[value]; break;
            case PARAMETER: memcpy(&in[i], parameters[value], kernel->parameters[value].bits / 8); break;
            }
        }
        uint32_t *cell;
        switch (one->form->action) {
        case MOVE:
        case LOAD_PARAMETER: out = in[1]; break;
        case ADD: out = in[1] + in[2]; break;
        case MULTIPLY: out = in[1] * in[2]; break;
        case MULTIPLY_ADD: out = in[1] * in[2] + in[3]; break;
        case LOAD:
            if (in[1] % 4 || !(cell = memory(in[1], 4))) return false;
            out = *cell;
            break;
        case STORE:
            if (in[0] % 4 || !(cell = memory(in[0], 4))) return false;
            *cell = (uint32_t)in[1];
            continue;
        case RETURN: return true;
        }
        registers[one->operands[0].value] = one->form->operands[0] == 'w' ? (uint32_t)out : out;
    }
    return true;
}
