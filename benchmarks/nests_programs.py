"""Classic loop nests, in their textbook order. Each parameter's default is its size or shape."""

# ruff: noqa: B006
from math import sqrt


def gemm(n=600, A=["n", "n"], B=["n", "n"], C=["n", "n"]):
    for i in range(n):
        for j in range(n):
            C[i][j] *= 1.2
        for k in range(n):
            for j in range(n):
                C[i][j] += 1.5 * A[i][k] * B[k][j]


def symm(n=500, A=["n", "n"], B=["n", "n"], C=["n", "n"]):
    for i in range(n):
        for j in range(n):
            for k in range(i):
                C[k][j] += A[i][k] * B[i][j]
                C[i][j] += A[i][k] * B[k][j]
            C[i][j] += A[i][i] * B[i][j]


def syrk(n=700, A=["n", "n"], C=["n", "n"]):
    for i in range(n):
        for k in range(n):
            for j in range(i + 1):
                C[i][j] += A[i][k] * A[j][k]


def syr2k(n=600, A=["n", "n"], B=["n", "n"], C=["n", "n"]):
    for i in range(n):
        for k in range(n):
            for j in range(i + 1):
                C[i][j] += A[j][k] * B[i][k] + B[j][k] * A[i][k]


def trmm(n=600, A=["n", "n"], B=["n", "n"]):
    for i in range(n):
        for j in range(n):
            for k in range(i + 1, n):
                B[i][j] += A[k][i] * B[k][j]


def cholesky(n=900, A=["n", "n"]):
    for i in range(n):
        for j in range(i):
            for k in range(j):
                A[i][j] -= A[i][k] * A[j][k]
            A[i][j] /= A[j][j]
        for k in range(i):
            A[i][i] -= A[i][k] * A[i][k]
        A[i][i] = sqrt(A[i][i])


def lu(n=700, A=["n", "n"]):
    for k in range(n):
        for i in range(k + 1, n):
            A[i][k] /= A[k][k]
            for j in range(k + 1, n):
                A[i][j] -= A[i][k] * A[k][j]


def triangular_solve(n=2000, L=["n", "n"], x=["n"]):
    for i in range(n):
        for j in range(i):
            x[i] -= L[i][j] * x[j]
        x[i] /= L[i][i]


def gram_schmidt(n=400, A=["n", "n"], R=["n", "n"]):
    for k in range(n):
        R[k][k] = 0.0
        for i in range(n):
            R[k][k] += A[i][k] * A[i][k]
        for j in range(k + 1, n):
            R[k][j] = 0.0
            for i in range(n):
                R[k][j] += A[i][k] * A[i][j]
            for i in range(n):
                A[i][j] -= A[i][k] * R[k][j] / R[k][k]


def covariance(n=600, X=["n", "n"], S=["n", "n"]):
    for a in range(n):
        for b in range(a, n):
            S[a][b] = 0.0
            for k in range(n):
                S[a][b] += X[k][a] * X[k][b]
            S[b][a] = S[a][b]


def atax(n=2000, A=["n", "n"], x=["n"], y=["n"], s=["n"]):
    for i in range(n):
        for j in range(n):
            s[i] += A[i][j] * x[j]
        for j in range(n):
            y[j] += A[i][j] * s[i]


def rank_two_update(n=2000, A=["n", "n"], u=["n"], v=["n"], x=["n"], y=["n"]):
    for i in range(n):
        for j in range(n):
            A[i][j] += u[i] * v[j] + v[i] * u[j]
    for i in range(n):
        for j in range(n):
            y[i] += A[j][i] * x[j]


def floyd_warshall(n=500, D=["n", "n"]):
    for k in range(n):
        for i in range(n):
            for j in range(n):
                D[i][j] = min(D[i][j], D[i][k] + D[k][j])


def adi(n=1000, t=5, X=["n", "n"], P=["n", "n"]):
    for _ in range(t):
        for i in range(n):
            for j in range(1, n):
                P[i][j] = 1.0 / (4.0 - P[i][j - 1])
                X[i][j] = (X[i][j] + X[i][j - 1]) * P[i][j]
        for i in range(n):
            for j in range(1, n):
                X[j][i] = (X[j][i] + X[j - 1][i]) * P[j][i]


def jacobi_1d(n=1000000, t=50, a=["n"], b=["n"]):
    for _ in range(t):
        for i in range(1, n - 1):
            b[i] = 0.25 * (a[i - 1] + 2.0 * a[i] + a[i + 1])
        for i in range(1, n - 1):
            a[i] = 0.25 * (b[i - 1] + 2.0 * b[i] + b[i + 1])


def jacobi_2d(n=1200, t=20, A=["n", "n"], B=["n", "n"]):
    for _ in range(t):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                B[i][j] = 0.25 * (A[i - 1][j] + A[i][j - 1] + A[i][j + 1] + A[i + 1][j])
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                A[i][j] = 0.25 * (B[i - 1][j] + B[i][j - 1] + B[i][j + 1] + B[i + 1][j])


def gauss_seidel(n=1000, t=10, A=["n", "n"]):
    for _ in range(t):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                A[i][j] = 0.25 * (A[i - 1][j] + A[i][j - 1] + A[i][j + 1] + A[i + 1][j])


def fdtd(n=1000, t=20, X=["n", "n"], Y=["n", "n"], H=["n", "n"]):
    for _ in range(t):
        for i in range(1, n):
            for j in range(1, n):
                X[i][j] -= 0.5 * (H[i][j] - H[i][j - 1])
                Y[i][j] -= 0.5 * (H[i][j] - H[i - 1][j])
        for i in range(n - 1):
            for j in range(n - 1):
                H[i][j] -= 0.5 * (X[i][j + 1] - X[i][j] + Y[i + 1][j] - Y[i][j])
