/* What a module's code consists of. */
#include "symbolize/layout.h"

#include "base/memory.h"

void layout_deinit(struct layout *layout)
{
    array_each(file, layout->files)
        free(file->path);
    array_each(method, layout->methods) {
        free(method->name);
        free(method->title);
    }
    arrfree(layout->files);
    arrfree(layout->methods);
    arrfree(layout->scopes);
    arrfree(layout->points);
    arrfree(layout->edges);
}
