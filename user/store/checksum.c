/* The MD5 of a source file. */
#include "user/store/checksum.h"

#include <errno.h>
#include <nettle/md5.h>
#include <string.h>
#include <sys/stat.h>

#include "base/invoker.h"
#include "base/memory.h"

int source_open(const char *path)
{
    SCOPED_DESCRIPTOR int descriptor = invoker_open(path);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) || status.st_size == 0 ||
        status.st_size > SOURCE_SIZE_LIMIT)
        return -1;
    return take(descriptor, -1);
}

bool checksum_of_source(const char *path, uint8_t checksum[CHECKSUM_SIZE])
{
    SCOPED_DESCRIPTOR int descriptor = source_open(path);
    if (descriptor < 0)
        return false;
    struct md5_ctx digest;
    md5_init(&digest);
    uint8_t chunk[1 << 15];
    for (size_t total = 0; total <= SOURCE_SIZE_LIMIT;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(descriptor, chunk, sizeof(chunk)));
        if (count == 0)
            md5_digest(&digest, CHECKSUM_SIZE, checksum);
        if (count <= 0)
            return count == 0;
        md5_update(&digest, count, chunk);
        total += count;
    }
    return false;
}

void checksum_dispute(struct layout_file *file)
{
    memset(file->checksum, 0, CHECKSUM_SIZE);
}

bool checksum_is_disputed(const struct layout_file *file)
{
    static const uint8_t zeros[CHECKSUM_SIZE];
    return file->has_checksum && memcmp(file->checksum, zeros, CHECKSUM_SIZE) == 0;
}
