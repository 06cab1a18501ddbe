/* Where a process asks the collector to record it. A path is seen from any network namespace. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

static const struct sockaddr_un MEETING_POINT = {AF_UNIX, "/run/covtrace-coverage.socket"};
