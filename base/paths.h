/* Paths as text: nothing here touches the file system. */
#pragma once

/* `path`, taken from `folder` unless it is absolute, without "//", "." or a needless "..". */
char *path_join(const char *folder, const char *path);
