/* The inner loops of scan_decode.c and scan_index.c, where slow_step and slow_skip are the same
 * steps in C. The number of instructions is what limits them, and compilers take half as many
 * again.
 *
 * Each lane has its own registers. Fields are added to the low 8 or 16 bits of a register, which
 * needs no separate load. */
#include "scan_walk.h"

#ifdef RINGLOAD_SCAN
_Static_assert(sizeof(scan_symbol) == 8 && sizeof(scan_skip) == 4 && sizeof(scan_move) == 4 &&
                   SCAN_LANES == 4,
               "The loop has these numbers in it.");

// clang-format off
#define ONE(DO) DO(0, r8, r9, rbx, ebx)
#define TWO(DO) ONE(DO) DO(1, r10, r11, rcx, ecx)
#define THREE(DO) TWO(DO) DO(2, r12, r13, rdx, edx)
#define FOUR(DO) THREE(DO) DO(3, r14, r15, rsi, esi)

#define FOR_COUNT(RUN)                                                                             \
    if (count == SCAN_LANES) RUN(FOUR);                                                            \
    else if (count == 3) RUN(THREE);                                                               \
    else if (count == 2) RUN(TWO);                                                                 \
    else RUN(ONE)

/* Runs until a step stops. That leaves its lane's number in eax. */
#define LOOP(EACH, ENTER, REFILL, STEP, LEAVE)                                                     \
    EACH(ENTER) ".p2align 5\n"                                                                     \
    "0:" EACH(REFILL) EACH(STEP) EACH(STEP) EACH(STEP) "jmp 0b\n"                                  \
    EACH(STOP) "2:" EACH(LEAVE)

#define STOP(lane, ...) "1" #lane ": mov $" #lane ", %%eax\n jmp 2f\n"

#define STOP_IF_ZERO(lane, bits) "test " bits ", " bits "\n jz 1" #lane "f\n"

#define CURSOR(lane, field) "%c[" field "]+" #lane "*%c[cursor_bytes](%[base])"
#define SYMBOL(field) "%c[" field "](%[base],%%rax,8)"
#define MOVE(count, field) "%c[" field "](%[base],%%" #count ",4)"

#define ENTER(lane, window, count, ...)                                                            \
    "mov " CURSOR(lane, "window") ", %%" #window "\n"                                              \
    "mov " CURSOR(lane, "count") ", %%" #count "\n"

/* Reads 56 bits or more, and puts a one bit behind them. */
#define REFILL(lane, window, count, ...)                                                           \
    "tzcnt %%" #window ", %%rcx\n"                                                                 \
    "mov %%ecx, %%eax\n"                                                                           \
    "shr $3, %%eax\n"                                                                              \
    "add " CURSOR(lane, "bytes") ", %%rax\n"                                                       \
    "mov %%rax, " CURSOR(lane, "bytes") "\n"                                                       \
    "movbe (%%rax), %%" #window "\n"                                                               \
    "and $7, %%ecx\n"                                                                              \
    "or $1, %%" #window "\n"                                                                       \
    "shlx %%rcx, %%" #window ", %%" #window "\n"

#define STEP(lane, window, count, ...)                                                             \
    "shrx %[lookup_shift], %%" #window ", %%rax\n"                                                 \
    "addw " MOVE(count, "table") ", %%ax\n"                                                        \
    "movzbl " SYMBOL("quick_bits") ", %%ecx\n"                                                     \
    STOP_IF_ZERO(lane, "%%ecx")                                                                    \
    "orb " SYMBOL("ends") ", %%" #count "b\n"                                                      \
    "addw " SYMBOL("advance") ", %%" #count "w\n"                                                  \
    "movzbl " SYMBOL("other_bits") ", %%edx\n"                                                     \
    "shrx %%rdx, %%" #window ", %%rdx\n"                                                           \
    "shlx %%rcx, %%" #window ", %%" #window "\n"                                                   \
    "addw " SYMBOL("offset") ", %%dx\n"                                                            \
    "movzwl " MOVE(count, "store") ", %%eax\n"                                                     \
    "movw %%dx, %c[chunks]+" #lane "*%c[chunk_bytes](%[base],%%rax,2)\n"

#define LEAVE(lane, window, count, ...)                                                            \
    "mov %%" #window ", " CURSOR(lane, "window") "\n"                                              \
    "mov %%" #count ", " CURSOR(lane, "count") "\n"

#define AT(field) "i"(offsetof(scan_reader, field))
#define DECODE(EACH)                                                                               \
    __asm__ volatile(                                                                              \
        LOOP(EACH, ENTER, REFILL, STEP, LEAVE)                                                     \
        : "=&a"(stopped)                                                                           \
        : [base] "D"(reader),   [lookup_shift] "S"((uint64_t)WINDOW_BITS - LOOKUP_BITS),           \
          [bytes] AT(lanes.cursors[0].bytes), [window] AT(lanes.cursors[0].window),                \
          [count] AT(lanes.cursors[0].count), [cursor_bytes] "i"(sizeof(scan_cursor)),             \
          [table] AT(lanes.moves[0].table), [store] AT(lanes.moves[0].store),                      \
          [chunks] AT(lanes.chunks), [chunk_bytes] "i"(sizeof(int16_t) * CHUNK_VALUES),            \
          [quick_bits] AT(symbols[0].quick_bits), [other_bits] AT(symbols[0].other_bits),          \
          [ends] AT(symbols[0].ends), [advance] AT(symbols[0].advance),                            \
          [offset] AT(symbols[0].offset)                                                           \
        : "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "cc", "memory")

#define SKIP(field) "%c[" field "](%[base],%%rax,4)"

#define ENTER_WALK(lane, window, count, position, ...)                                             \
    "mov " CURSOR(lane, "position") ", %%" #position "\n"                                          \
    "mov " CURSOR(lane, "count") ", %%" #count "\n"

#define REFILL_WALK(lane, window, count, position, low_position)                                   \
    "mov %%" #low_position ", %%eax\n"                                                             \
    "shr $3, %%eax\n"                                                                              \
    "add %c[bits](%[base]), %%rax\n"                                                               \
    "movbe (%%rax), %%" #window "\n"                                                               \
    "mov %%" #low_position ", %%eax\n"                                                             \
    "and $7, %%eax\n"                                                                              \
    "shlx %%rax, %%" #window ", %%" #window "\n"

#define STEP_WALK(lane, window, count, position, low_position)                                     \
    "mov %%" #window ", %%rax\n"                                                                   \
    "shr %[lookup_shift], %%rax\n"                                                                 \
    "addw " MOVE(count, "table") ", %%ax\n"                                                        \
    "orb " SKIP("ends") ", %%" #count "b\n"                                                        \
    "addw " SKIP("advance") ", %%" #count "w\n"                                                    \
    "movzbl " SKIP("quick_bits") ", %%eax\n"                                                       \
    STOP_IF_ZERO(lane, "%%eax")                                                                    \
    "shlx %%rax, %%" #window ", %%" #window "\n"                                                   \
    "add %%eax, %%" #low_position "\n"                                                             \
    "movzwl " MOVE(count, "store") ", %%eax\n"                                                     \
    "mov %%" #low_position ", %c[lists]+" #lane "*%c[list_bytes](%[base],%%rax,4)\n"

#define LEAVE_WALK(lane, window, count, position, ...)                                             \
    "mov %%" #position ", " CURSOR(lane, "position") "\n"                                          \
    "mov %%" #count ", " CURSOR(lane, "count") "\n"

#define IN_WALK(field) "i"(offsetof(scan_walk, field))
#define WALK(EACH)                                                                                 \
    __asm__ volatile(                                                                              \
        LOOP(EACH, ENTER_WALK, REFILL_WALK, STEP_WALK, LEAVE_WALK)                                 \
        : "=&a"(stopped)                                                                           \
        : [base] "D"(walk), [lookup_shift] "i"(WINDOW_BITS - SKIP_BITS), [bits] IN_WALK(bits),     \
          [position] IN_WALK(walkers[0].position), [count] IN_WALK(walkers[0].count),              \
          [cursor_bytes] "i"(sizeof(scan_walker)),                                                 \
          [table] IN_WALK(moves[0].table), [store] IN_WALK(moves[0].store),                        \
          [lists] IN_WALK(ends), [list_bytes] "i"(sizeof walk->ends[0]),                           \
          [quick_bits] IN_WALK(skips[0].quick_bits), [ends] IN_WALK(skips[0].ends),                \
          [advance] IN_WALK(skips[0].advance)                                                      \
        : "rbx", "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",        \
          "cc", "memory")
// clang-format on

int scan_quick_steps(scan_reader *reader, int count) {
    int stopped;
    FOR_COUNT(DECODE);
    return stopped;
}

int scan_quick_skips(scan_walk *walk, int count) {
    int stopped;
    FOR_COUNT(WALK);
    return stopped;
}
#endif
