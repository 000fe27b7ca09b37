/* Takes the place of a test program's main: PROGRAM TEST [libFuzzer's arguments]. The test runs on a thread of its own. */

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

int __real_main(int count, char **arguments);
int LLVMFuzzerRunDriver(int *count, char ***arguments, int (*try_input)(const uint8_t *, size_t));

static int to_test;

static void wait_for_test(void) {
    char asks;
    while (recv(to_test, &asks, 1, 0) != 1) {
        /* libFuzzer looks at the clock on a signal. */
        if (errno != EINTR) abort();
    }
}

static int try_input(const uint8_t *input, size_t length) {
    send(to_test, &length, sizeof length, 0);
    send(to_test, input, length, 0);
    wait_for_test();
    return 0;
}

/* The test ends only by failing, and libFuzzer then keeps the input. */
static void *run_test(void *arguments) {
    __real_main(3, arguments);
    abort();
}

int __wrap_main(int count, char **arguments) {
    if (!getenv("LIFEBOAT_FUZZ_CORPUS")) return __real_main(count, arguments);
    int ends[2];
    pthread_t test;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || dup2(ends[0], STDIN_FILENO) < 0) abort();
    to_test = ends[1];
    char *own[] = {arguments[0], "--exact", arguments[1], NULL};
    pthread_create(&test, NULL, run_test, own);
    wait_for_test();
    count--;
    arguments++;
    return LLVMFuzzerRunDriver(&count, &arguments, try_input);
}
