/* Preloaded, so that libcamera runs where there is no dma-heap: memfds stand in for its buffers.
   It also sends libcamera to the virtual.yaml in $VIRTUAL_CAMERA_CONFIG. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/dma-heap.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *redirected(const char *path) {
    const char *config = getenv("VIRTUAL_CAMERA_CONFIG");
    if (strncmp(path, "/dev/dma_heap/", 14) == 0) return "/dev/null";
    return config && strstr(path, "/pipeline/virtual/virtual.yaml") ? config : path;
}

int open64(const char *path, int flags, ...) {
    int (*real)(const char *, int, ...) = dlsym(RTLD_NEXT, "open64");
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    return real(redirected(path), flags, mode);
}

int stat64(const char *path, struct stat64 *status) {
    int (*real)(const char *, struct stat64 *) = dlsym(RTLD_NEXT, "stat64");
    return real(redirected(path), status);
}

int ioctl(int fd, unsigned long request, ...) {
    int (*real)(int, unsigned long, ...) = dlsym(RTLD_NEXT, "ioctl");
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if ((unsigned)request == DMA_HEAP_IOCTL_ALLOC) {
        struct dma_heap_allocation_data *allocation = argument;
        allocation->fd = memfd_create("dma-heap", MFD_CLOEXEC);
        return ftruncate(allocation->fd, allocation->len);
    }
    if ((unsigned)request == DMA_BUF_SET_NAME || (unsigned)request == DMA_BUF_IOCTL_SYNC) return 0;
    return real(fd, request, argument);
}
