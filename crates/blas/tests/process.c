/* Forks, unloads and exits while the library is asleep or busy. The argument is its path, and it
 * must be allowed more than one thread. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "unsnag_blas.h"

enum { N = 300 };
static float ones[N * N];
static __typeof__(cblas_sgemm) *sgemm;
static atomic_int products;
/* It has none if only one CPU is available. */
static int parent_has_workers;

static void multiply(void) {
    float *square = malloc(sizeof ones);
    sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, N, N, N, 1, ones, N, ones, N, 0, square, N);
    for (int i = 0; i < N * N; i++) assert(square[i] == N);
    free(square);
    products++;
}

static void *multiply_for_ever(void *unused) {
    for (;;) multiply();
    return unused;
}

static int has_a_worker(void) {
    int found = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; !found && (task = readdir(tasks));) {
        char path[300], name[16] = "";
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
        FILE *file = fopen(path, "r");
        found = file && fgets(name, sizeof name, file) && strcmp(name, "unsnag-0\n") == 0;
        if (file) fclose(file);
    }
    closedir(tasks);
    return found;
}

static void *fork_children(void *count) {
    for (long i = 0; i < (long)count; i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(100);
            do multiply(); while (parent_has_workers && !has_a_worker());
            exit(0);
        }
        int status;
        assert(waitpid(child, &status, 0) == child && status == 0);
    }
    return NULL;
}

static void *load(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    assert(library && (sgemm = dlsym(library, "cblas_sgemm")));
    return library;
}

int main(int argc, char **argv) {
    assert(argc == 2);
    alarm(300);
    for (int i = 0; i < N * N; i++) ones[i] = 1;
    for (int i = 0; i < 20; i++) {
        void *library = load(argv[1]);
        multiply();
        assert(dlclose(library) == 0);
        usleep(1000 * i);
        parent_has_workers |= has_a_worker();
    }

    load(argv[1]);
    fork_children((void *)3);
    pthread_t busy, forker;
    pthread_create(&busy, NULL, multiply_for_ever, NULL);
    pthread_create(&forker, NULL, fork_children, (void *)100);
    pthread_join(forker, NULL);

    for (int before = products; products < before + 2;) usleep(100);
    return 0;
}
