// Makes each sync of the program that it is preloaded into take 20 ms longer.

#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) { return usleep(20000), syscall(SYS_fsync, file); }

int fdatasync(int file) { return usleep(20000), syscall(SYS_fdatasync, file); }
