/* A C program that links the library: results, bad arguments, alpha = 0, and the thread count. */
#include <assert.h>
#include <dirent.h>
#include <math.h>
#include <string.h>

#include "unsnag_blas.h"

static int refused;

void cblas_xerbla(int position, const char *name, const char *format, ...) {
    (void)format;
    assert(strcmp(name, "cblas_dgemm") == 0);
    refused = position;
}

void xerbla_(const char *name, const int *position, size_t len) {
    assert(len == 6 && memcmp(name, "DGEMM ", 6) == 0);
    refused = *position;
}

static int threads(void) {
    int entries = 0;
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) entries++;
    closedir(tasks);
    return entries - 2;
}

int main(int argc, char **argv) {
    const double a[] = {1, 2, 3, 4, 5, 6}, product[] = {14, 32, 32, 77}, one = 1;
    double c[] = {NAN, NAN, NAN, NAN};
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, 2, 2, 3, 1, a, 3, a, 3, 0, c, 2);
    assert(memcmp(c, product, sizeof c) == 0);

    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, 2, 2, 3, 1, a, 2, a, 3, 0, c, 2);
    assert(refused == 9);
    const int two = 2, negative = -1;
    dgemm_("n", "t", &two, &two, &negative, &one, a, &two, a, &two, &one, c, &two);
    assert(refused == 5 && memcmp(c, product, sizeof c) == 0);

    cblas_dgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, 2, 2, 3, 0, NULL, 2, NULL, 3, 2, c, 2);
    assert(c[0] == 28 && c[3] == 154);

    enum { N = 600 };
    static float ones[N * N], square[N * N];
    for (int i = 0; i < N * N; i++) ones[i] = 1;
    cblas_sgemm(CblasColMajor, CblasTrans, CblasNoTrans, N, N, N, 1, ones, N, ones, N, 0, square, N);
    for (int i = 0; i < N * N; i++) assert(square[i] == N);
    /* The argument is what UNSNAG_NUM_THREADS was set to. */
    assert(argc == 2 && (threads() == 1) == (strcmp(argv[1], "1") == 0));
    return 0;
}
