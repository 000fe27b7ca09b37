/* The linker sends every call of fsync here; build.rs says why. A folder's sync stays as it is. */

#include <sys/stat.h>
#include <unistd.h>

int __real_fsync(int file);

int __wrap_fsync(int file) {
    struct stat about;
    return fstat(file, &about) == 0 && S_ISREG(about.st_mode) ? fdatasync(file) : __real_fsync(file);
}
