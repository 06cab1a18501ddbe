/* The HTTP server: who may ask, and how large and slow a request may be. */
#include <fcntl.h>
#include <microhttpd.h>
#include <netdb.h>
#include <nettle/memops.h>
#include <sys/ioctl.h>

#include "user/agent/loader.h"
#include "user/agent/secrets.h"
#include "user/agent/state.h"

#define FUNCTIONS(EACH)                                                                            \
    EACH(MHD_start_daemon)                                                                         \
    EACH(MHD_stop_daemon)                                                                          \
    EACH(MHD_get_connection_info)                                                                  \
    EACH(MHD_lookup_connection_value)                                                              \
    EACH(MHD_create_response_from_buffer)                                                          \
    EACH(MHD_create_response_from_fd64)                                                            \
    EACH(MHD_add_response_header) EACH(MHD_queue_response) EACH(MHD_destroy_response)

/* For a whole request: a limit on silence alone would let one through that comes drop by drop. */
#define REQUEST_TIMEOUT (5 * SECOND)
#define PUBLIC_ANSWER_TIMEOUT (15 * SECOND)
#define PRIVATE_ANSWER_TIMEOUT (300 * SECOND)
#define SCHEME "Bearer "

enum {
    REQUEST_LIMIT = 16 << 10,
    CONNECTION_LIMIT = 128,
    CONNECTIONS_PER_ADDRESS = 16,
    THREAD_STACK_SIZE = 256 << 10,
};

struct visit {
    struct MHD_Connection *connection;
    int socket;
    int64_t deadline;
    bool has_asked;
};

struct server {
    FUNCTIONS(LOADER_MEMBER)
    struct MHD_Daemon *daemon;
    /* Not the agent's, or a request that waits for that would be taken for a slow one. */
    pthread_mutex_t lock;
    struct visit *visits;
};

static struct visit *find_visit(const struct server *server, struct MHD_Connection *connection)
{
    array_each(visit, server->visits)
        if (visit->connection == connection)
            return visit;
    return NULL;
}

static void on_connection(void *context, struct MHD_Connection *connection, void **unused,
                          enum MHD_ConnectionNotificationCode event)
{
    (void)unused;
    struct server *server = context;
    pthread_mutex_lock(&server->lock);
    struct visit *visit = find_visit(server, connection);
    if (visit) {
        guard_close(&visit->socket);
        arrdelswap(server->visits, visit - server->visits);
    }
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        /* A copy, as the library may close its own before it says so. */
        int socket = server->MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)
                         ->connect_fd;
        arrput(server->visits, ((struct visit){connection, fcntl(socket, F_DUPFD_CLOEXEC, 0),
                                               clock_now() + REQUEST_TIMEOUT, false}));
    }
    pthread_mutex_unlock(&server->lock);
}

static void set_deadline(struct server *server, struct MHD_Connection *connection, int64_t deadline)
{
    pthread_mutex_lock(&server->lock);
    struct visit *visit = find_visit(server, connection);
    visit->deadline = deadline;
    visit->has_asked = true;
    pthread_mutex_unlock(&server->lock);
}

/* On a busy node a connection's thread may wait for a CPU for longer than a client is given. */
static bool waits_for_agent(const struct visit *visit)
{
    int unread = 0;
    return !visit->has_asked && ioctl(visit->socket, FIONREAD, &unread) == 0 && unread;
}

void server_expire(struct agent *agent)
{
    pthread_mutex_lock(&agent->server->lock);
    array_each(visit, agent->server->visits) {
        if (clock_now() < visit->deadline || waits_for_agent(visit))
            continue;
        shutdown(visit->socket, SHUT_RDWR);
        visit->deadline = NEVER;
        agent->totals.refused_requests++;
    }
    pthread_mutex_unlock(&agent->server->lock);
}

/* The file is read each time, so that a new token needs no restart. */
static bool has_token(const struct agent *agent, const char *authorization)
{
    SCOPED_MEMORY char *token = NULL;
    if (!authorization || strncasecmp(authorization, SCHEME, strlen(SCHEME)) != 0 ||
        secrets_read_token(&token, agent->options->token_file, &(struct error){0}))
        return false;
    const char *offered = authorization + strlen(SCHEME);
    return strlen(offered) == strlen(token) && memeql_sec(offered, token, strlen(token));
}

static struct reply refuse(struct agent *agent, unsigned status, const char *sentence)
{
    LOCK_AGENT(agent);
    agent->totals.refused_requests++;
    return reply_say(status, sentence);
}

static struct reply judge(struct agent *agent, struct MHD_Connection *connection,
                          const char *method, const char *path)
{
#define HEADER(name) agent->server->MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name)
    if (HEADER("Transfer-Encoding") || strcmp(HEADER("Content-Length") ?: "0", "0") != 0)
        return refuse(agent, MHD_HTTP_CONTENT_TOO_LARGE, "a request takes no body");
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
        return refuse(agent, MHD_HTTP_METHOD_NOT_ALLOWED, "the agent answers only GET and HEAD");
    if (!routes_is_public(path) && !has_token(agent, HEADER("Authorization")))
        return refuse(agent, MHD_HTTP_UNAUTHORIZED,
                      "send the agent's token, as Authorization: Bearer TOKEN");
    return routes_answer(agent, path);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *body, size_t *body_size, void **state)
{
    (void)version, (void)body, (void)body_size, (void)state;
    struct agent *agent = context;
    struct server *server = agent->server;
    /* The time that the agent takes to answer is not the client's. */
    set_deadline(server, connection, NEVER);
    struct reply reply = judge(agent, connection, method, path);
    bool is_private = reply.status == MHD_HTTP_OK && !routes_is_public(path);
    set_deadline(server, connection,
                 clock_now() + (is_private ? PRIVATE_ANSWER_TIMEOUT : PUBLIC_ANSWER_TIMEOUT));
    SCOPED_MEMORY char *text = reply.text;
    struct MHD_Response *response =
        text ? server->MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_COPY)
             : server->MHD_create_response_from_fd64(lseek(reply.file, 0, SEEK_END), reply.file);
    if (!response)
        return MHD_NO;
    server->MHD_add_response_header(response, "Content-Type", reply.type);
    server->MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    server->MHD_add_response_header(response, "Connection", "close");
    if (reply.status == MHD_HTTP_UNAUTHORIZED)
        server->MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    enum MHD_Result result = server->MHD_queue_response(connection, reply.status, response);
    server->MHD_destroy_response(response);
    return result;
}

static int listen_on(const char *address, int port, struct error *error)
{
    SCOPED_MEMORY char *service = string_format("%d", port);
    struct addrinfo wanted = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, *found;
    if (getaddrinfo(address, service, &wanted, &found))
        return fail(error, ERROR_USAGE, "--address: '%s' is not an IP address", address);
    SCOPED_DESCRIPTOR int listener = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    bool failed = listener < 0 || bind(listener, found->ai_addr, found->ai_addrlen) ||
                  listen(listener, CONNECTION_LIMIT);
    freeaddrinfo(found);
    return failed ? fail_errno(error, "cannot listen on port %d of %s", port, address)
                  : take(listener, -1);
}

int server_open(struct agent *agent, struct error *error)
{
    const struct agent_options *options = agent->options;
    struct server *table = agent->server = memory_allocate(1, sizeof(*table));
    pthread_mutex_init(&table->lock, NULL);
    SCOPED_MEMORY char *token = NULL;
    if (secrets_read_token(&token, options->token_file, error) ||
        LOADER_LOAD(FUNCTIONS, "libmicrohttpd.so.12", "libmicrohttpd12", error))
        return -1;
    int listener = listen_on(options->address ?: "::", options->port, error);
    if (listener < 0 && !options->address)
        listener = listen_on("0.0.0.0", options->port, error);
    if (listener < 0)
        return -1;
    table->daemon = table->MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL, NULL,
        on_request, agent, MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_NOTIFY_CONNECTION,
        on_connection, table, MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)REQUEST_LIMIT,
        MHD_OPTION_CONNECTION_LIMIT, CONNECTION_LIMIT, MHD_OPTION_PER_IP_CONNECTION_LIMIT,
        CONNECTIONS_PER_ADDRESS, MHD_OPTION_THREAD_STACK_SIZE, (size_t)THREAD_STACK_SIZE,
        MHD_OPTION_END);
    return table->daemon ? 0 : fail_errno(error, "cannot start the HTTP server");
}

void server_close(struct agent *agent)
{
    if (agent->server && agent->server->daemon)
        agent->server->MHD_stop_daemon(agent->server->daemon);
    if (agent->server)
        arrfree(agent->server->visits);
    free(take(agent->server, NULL));
}
