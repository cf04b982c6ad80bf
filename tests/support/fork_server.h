// The main loop of a program that defines FIELDS and `int run(char **field)`.
//
// Each line of input is a request, with tabs between its fields, of which the second names a log
// file. A forked child runs it, and the answer is the child's exit status, or minus its signal.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SECONDS = 60 };

int main(void) {
    llama_backend_init();
    char line[16384];
    while (fgets(line, sizeof line, stdin)) {
        char *field[FIELDS];
        for (int i = 0; i < FIELDS; i++) field[i] = strtok(i ? NULL : line, "\t\n");
        pid_t child = fork();
        if (child == 0) {
            // A mutated size can ask for any amount of memory or time.
            setrlimit(RLIMIT_DATA, &(struct rlimit){4ul << 30, 4ul << 30});
            setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
            alarm(SECONDS);
            if (!freopen(field[1], "w", stderr)) abort();
            setvbuf(stderr, NULL, _IONBF, 0);
            dup2(STDERR_FILENO, STDOUT_FILENO);
            _exit(run(field));
        }
        int status;
        waitpid(child, &status, 0);
        printf("%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
        fflush(stdout);
    }
    return 0;
}
