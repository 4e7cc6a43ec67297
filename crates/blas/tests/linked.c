/* A C program that links the library: results, bad arguments, alpha = 0, and the thread count. */
#include <assert.h>
#include <dirent.h>
#include <math.h>
#include <string.h>

#include "unsnag_blas.h"

static int refused;

void cblas_xerbla(int position, const char *name, const char *format, ...) {
    (void)format;
    assert(strcmp(name, "cblas_dgemm") == 0 || strcmp(name, "cblas_dgemv") == 0);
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

/* What netlib's testers leave out. */
static void check_vectors_and_conjugates(void) {
    const double a[] = {1, 2, 3, 4, 5, 6};
    double y[] = {NAN, NAN};
    cblas_dgemv(CblasRowMajor, CblasConjNoTrans, 2, 3, 1, a, 3, a, -2, 0, y, -1);
    assert(y[1] == 14 && y[0] == 41);
    cblas_dgemv(CblasRowMajor, CblasNoTrans, -1, 3, 1, a, 3, a, 1, 0, y, 1);
    assert(refused == 3 && y[0] == 41);
    cblas_dgemv(CblasRowMajor, CblasNoTrans, 2, 0, 1, NULL, 1, NULL, 1, 0, y, 1);
    assert(y[0] == 41);
    assert(cblas_ddot(3, a + 1, 0, a, 2) == 18 && cblas_ddot(-1, NULL, -1, NULL, 1) == 0);

    /* The row (1 + 2i, 3 + 4i) and the column (3 + 4i, 5 + 6i), with each conjugated in turn. */
    const double one[] = {1, 0}, zero[] = {0, 0};
    cblas_zgemm(CblasRowMajor, CblasConjNoTrans, CblasNoTrans, 1, 1, 2, one, a, 2, a + 2, 1, zero, y, 1);
    assert(y[0] == 50 && y[1] == -4);
    cblas_zgemm(CblasColMajor, CblasNoTrans, CblasConjNoTrans, 1, 1, 2, one, a, 1, a + 2, 2, zero, y, 1);
    assert(y[0] == 50 && y[1] == 4);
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

    check_vectors_and_conjugates();

    enum { N = 600 };
    static float ones[N * N], square[N * N];
    for (int i = 0; i < N * N; i++) ones[i] = 1;
    cblas_sgemm(CblasColMajor, CblasTrans, CblasNoTrans, N, N, N, 1, ones, N, ones, N, 0, square, N);
    for (int i = 0; i < N * N; i++) assert(square[i] == N);
    /* The argument is what UNSNAG_NUM_THREADS was set to. */
    assert(argc == 2 && (threads() == 1) == (strcmp(argv[1], "1") == 0));
    return 0;
}
