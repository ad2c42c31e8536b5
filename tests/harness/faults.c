// A library for LD_PRELOAD that injects system faults. Each is switched on by a file in the folder $FAULTS.
//
//   quota     the most bytes that the files under $FAULTS_FOLDER may take; a write past that gives EDQUOT
//   clock     seconds to add to the wall clock
//   no-flock  flock gives ENOSYS
//   nfs       every file system is NFS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))

static int is_on(const char *fault, long long *number) {
    char path[PATH_MAX], text[32] = {0};
    int saved = errno;
    snprintf(path, sizeof path, "%s/%s", getenv("FAULTS"), fault);
    int file = open(path, O_RDONLY);
    if (file >= 0) {
        if (number && read(file, text, sizeof text - 1) >= 0) *number = atoll(text);
        close(file);
    }
    errno = saved;
    return file >= 0;
}

static __thread long long used;

static int add_size(const char *path, const struct stat *file, int kind) {
    used += kind == FTW_F ? file->st_size : 0;
    return 0;
}

static int exceeds_quota(int file, off_t offset, size_t count) {
    long long quota = 0;
    struct stat info;
    char link[32], path[PATH_MAX] = {0};
    const char *folder = getenv("FAULTS_FOLDER");
    if (fstat(file, &info) || !S_ISREG(info.st_mode) || !is_on("quota", &quota)) return 0;
    long long growth = (offset < 0 ? lseek(file, 0, SEEK_CUR) : offset) + (long long)count - info.st_size;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (growth <= 0 || readlink(link, path, sizeof path - 1) < 0 || strncmp(path, folder, strlen(folder))) return 0;
    used = 0;
    ftw(folder, add_size, 8);
    if (used + growth <= quota) return 0;
    errno = EDQUOT;
    return 1;
}

ssize_t write(int file, const void *bytes, size_t count) {
    return exceeds_quota(file, -1, count) ? -1 : REAL(write)(file, bytes, count);
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    return exceeds_quota(file, offset, count) ? -1 : REAL(pwrite64)(file, bytes, count, offset);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    long long shift = 0;
    int outcome = REAL(clock_gettime)(clock, time);
    if (clock == CLOCK_REALTIME && is_on("clock", &shift)) time->tv_sec += shift;
    return outcome;
}

int flock(int file, int operation) {
    if (!is_on("no-flock", NULL)) return ((int (*)(int, int))dlsym(RTLD_NEXT, "flock"))(file, operation);
    errno = ENOSYS;
    return -1;
}

int statfs64(const char *path, struct statfs64 *info) {
    int outcome = REAL(statfs64)(path, info);
    if (is_on("nfs", NULL)) info->f_type = 0x6969;
    return outcome;
}
