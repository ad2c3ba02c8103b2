/* paced_server: an OpenAI-style streaming server whose timing is known.
 *
 * It runs no model. Token k (from 0) of a request is due ttft + k * tpot after the
 * request was fully read, and GET /truth reports what was really achieved, so the
 * error of a load generator can be judged. Linux, one thread, on loopback unless told.
 *
 * Build: cc -O2 -o paced_server paced_server.c
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <getopt.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { MAX_FDS = 65536, MAX_REQUEST = 64 << 20, MAX_PER_EVENT = 1024, EVENT_BYTES = 8192 };
enum fault { NONE, HTTP500, CUT, ERROR_EVENT, SHORT, STALL };
static const char *const FAULT_NAMES[] = {"", "http500", "cut", "error-event", "short", "stall"};
/* Four bytes each, and one token each in common vocabularies. */
static const char *const WORDS[] = {" the", " and", " for", " you", " not", " one", " all", " can"};

static struct {
    long port, per_event, prompt_tokens, fail_every;
    double ttft_ms, tpot_ms, max_seconds;
    enum fault fail_mode;
    const char *host;
} opt = {.host = "127.0.0.1", .per_event = 1, .prompt_tokens = 1024, .ttft_ms = 50, .tpot_ms = 10, .max_seconds = 600};

/* Times are monotonic nanoseconds. The sums cover requests completed without a fault. */
static struct {
    long connections, requests, completed, faulted, aborted, tokens, events;
    long blocked_writes, peak_active, tpot_count;
    double ttft_sum, tpot_sum, read_lag_sum;
    int64_t first_request, last_token, max_late;
} truth;

struct buffer { char *data; size_t len, cap; };

struct conn {
    int fd, slot;          /* slot: position in the heap, 0 when not scheduled */
    struct buffer in, out; /* out: only what the socket would not take */
    bool streaming, dead, close_after, chat, usage, usage_each;
    enum fault fault;
    long id, prompt_tokens, total, sent;
    int64_t read_lag, start, due, first, last;
};

static struct conn *conns[MAX_FDS], *heap[MAX_FDS + 1];
static int heap_len, epoll_fd;
static long active, created;

static void die(const char *what) { perror(what); exit(1); }
static int64_t to_ns(struct timespec t) { return t.tv_sec * 1000000000LL + t.tv_nsec; }
static int64_t clock_ns(clockid_t id) { struct timespec t; clock_gettime(id, &t); return to_ns(t); }
static int64_t now(void) { return clock_ns(CLOCK_MONOTONIC); }

/* Appends, keeping a NUL after the data so that string functions stay in bounds. */
static void append(struct buffer *b, const char *data, size_t len) {
    if (b->len + len >= b->cap && !(b->data = realloc(b->data, b->cap = 2 * (b->len + len) + 1)))
        die("realloc");
    memcpy(b->data + b->len, data, len);
    b->data[b->len += len] = 0;
}

static void consume(struct buffer *b, size_t len) {
    b->len -= len;
    memmove(b->data, b->data + len, b->len + 1);
}

static void watch(int op, int fd, uint32_t events) {
    if (epoll_ctl(epoll_fd, op, fd, &(struct epoll_event){.events = events, .data.fd = fd}))
        die("epoll_ctl");
}

/* ---- Schedule: a min-heap of streams, keyed on when their next event is due ---- */

static void place(struct conn *c, int i) { heap[c->slot = i] = c; }

static void sift(struct conn *c, int i) {
    for (; i > 1 && heap[i / 2]->due > c->due; i /= 2) place(heap[i / 2], i);
    for (int child; (child = 2 * i) <= heap_len; i = child) {
        if (child < heap_len && heap[child + 1]->due < heap[child]->due) child++;
        if (heap[child]->due >= c->due) break;
        place(heap[child], i);
    }
    place(c, i);
}

static void unschedule(struct conn *c) {
    if (!c->slot) return;
    struct conn *last = heap[heap_len--];
    if (last != c) sift(last, c->slot);
    c->slot = 0;
}

/* The first token travels alone; later events carry up to --tokens-per-event. */
static long next_batch(const struct conn *c) {
    long left = c->total - c->sent;
    return c->sent == 0 ? 1 : left < opt.per_event ? left : opt.per_event;
}

/* An event is due when its last token is. A stream waits while its socket is full. */
static void schedule(struct conn *c) {
    if (!c->streaming || c->slot || c->out.len || c->sent == c->total) return;
    c->due = c->start + (int64_t)(1e6 * (opt.ttft_ms + opt.tpot_ms * (c->sent + next_batch(c) - 1)));
    sift(c, ++heap_len);
}

/* ---- Writing ---- */

static size_t try_send(struct conn *c, const char *data, size_t len) {
    ssize_t n = send(c->fd, data, len, MSG_NOSIGNAL);
    if (n < 0 && errno != EAGAIN) c->dead = true;
    return n < 0 ? 0 : n;
}

static void put(struct conn *c, const char *data, size_t len) {
    size_t done = c->out.len ? 0 : try_send(c, data, len);
    if (done == len || c->dead) return;
    truth.blocked_writes++;
    append(&c->out, data + done, len - done);
    watch(EPOLL_CTL_MOD, c->fd, EPOLLIN | EPOLLOUT);
}

static void reply(struct conn *c, const char *status, const char *json) {
    char text[2048];
    put(c, text, snprintf(text, sizeof text, "HTTP/1.1 %s\r\ncontent-type: application/json\r\n"
                          "content-length: %zu\r\n\r\n%s", status, strlen(json), json));
}

/* One server-sent event = one HTTP chunk = one write. */
__attribute__((format(printf, 2, 3))) static void event(struct conn *c, const char *format, ...) {
    char text[EVENT_BYTES], size[16], *body = text + sizeof size;
    va_list args;
    va_start(args, format);
    char *end = stpcpy(body, "data: ");
    end = stpcpy(end + vsprintf(end, format, args), "\n\n\r\n");
    va_end(args);
    int n = sprintf(size, "%x\r\n", (unsigned)(end - body - 2));
    put(c, memcpy(body - n, size, n), end - body + n);
}

static void completion_event(struct conn *c, const char *choice, bool with_usage) {
    char usage[160] = "";
    if (with_usage)
        sprintf(usage, ",\"usage\":{\"prompt_tokens\":%ld,\"total_tokens\":%ld,\"completion_tokens\":%ld}",
                c->prompt_tokens, c->prompt_tokens + c->sent, c->sent);
    else if (!c->chat)
        strcpy(usage, ",\"usage\":null");
    event(c, "{\"id\":\"%scmpl-%016lx\",\"object\":\"%s\",\"created\":%ld,\"model\":\"paced\","
          "\"choices\":[%s]%s}", c->chat ? "chat" : "", c->id,
          c->chat ? "chat.completion.chunk" : "text_completion", created, choice, usage);
}

static void finish(struct conn *c) {
    if (c->fault == STALL) return; /* stays silent until the client hangs up */
    c->streaming = false;
    active--;
    if (c->fault == CUT) { c->close_after = true; return; }
    if (c->fault == ERROR_EVENT)
        event(c, "{\"error\":{\"message\":\"injected fault\",\"type\":\"InternalServerError\","
              "\"param\":null,\"code\":500}}");
    else if (c->usage)
        completion_event(c, "", true);
    event(c, "[DONE]");
    put(c, "0\r\n\r\n", 5);
    if (c->fault) return;
    truth.completed++;
    truth.ttft_sum += c->first - c->start;
    truth.read_lag_sum += c->read_lag;
    if (c->total > 1) {
        truth.tpot_sum += (double)(c->last - c->first) / (c->total - 1);
        truth.tpot_count++;
    }
}

static void emit_tokens(struct conn *c) {
    bool first = c->sent == 0;
    if (first && c->chat)
        completion_event(c, "{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"},"
                         "\"logprobs\":null,\"finish_reason\":null}", c->usage_each);
    long batch = next_batch(c);
    char choice[4 * MAX_PER_EVENT + 160];
    char *p = stpcpy(choice, c->chat ? "{\"index\":0,\"delta\":{\"content\":\"" : "{\"index\":0,\"text\":\"");
    for (long i = 0; i < batch; i++) p = stpcpy(p, WORDS[c->sent++ % 8]);
    bool last = c->sent == c->total;
    p = stpcpy(p, c->chat ? "\"}" : "\"");
    p = stpcpy(p, ",\"logprobs\":null,\"finish_reason\":");
    p = stpcpy(p, last && !c->fault ? "\"length\"" : last && c->fault == SHORT ? "\"stop\"" : "null");
    strcpy(p, ",\"stop_reason\":null}");

    truth.last_token = c->last = now(); /* the true time of an event: just before its write */
    if (first) c->first = c->last;
    completion_event(c, choice, c->usage_each);
    truth.tokens += batch;
    truth.events++;
    if (c->last - c->due > truth.max_late) truth.max_late = c->last - c->due;
    if (last) finish(c);
}

/* ---- Reading ---- */

/* The value of the first JSON member named key, at any depth, or "". Strings are
 * skipped whole, so a prompt cannot be mistaken for a key. */
static const char *member(const char *p, const char *key) {
    size_t len = strlen(key);
    while ((p = strchr(p, '"'))) {
        const char *name = ++p;
        while (*(p += strcspn(p, "\"\\")) == '\\' && p[1]) p += 2;
        if (*p != '"') break;
        bool match = (size_t)(p - name) == len && !memcmp(name, key, len);
        p += 1 + strspn(p + 1, " \t\r\n");
        if (match && *p == ':') return p + 1 + strspn(p + 1, " \t\r\n");
    }
    return "";
}

static long count_prompt_tokens(const char *body) {
    const char *p = member(body, "prompt");
    if (*p != '[') return opt.prompt_tokens;
    p += strspn(p, "[ \t\r\n");
    if (*p < '0' || *p > '9') return opt.prompt_tokens;
    long ids = 1;
    for (; *p && *p != ']'; p++) ids += *p == ',';
    return ids;
}

static void start_stream(struct conn *c, const char *body, bool chat) {
    c->start = now();
    long tokens = strtol(member(body, "max_completion_tokens"), NULL, 10);
    if (tokens == 0) tokens = strtol(member(body, "max_tokens"), NULL, 10);
    if (*member(body, "stream") != 't' || tokens < 1 || tokens > 10000000) {
        reply(c, "400 Bad Request", "{\"error\":{\"message\":\"need stream=true and max_tokens\",\"code\":400}}");
        return;
    }
    c->id = ++truth.requests;
    if (c->id == 1) truth.first_request = c->start;
    c->fault = opt.fail_every && c->id % opt.fail_every == 0 ? opt.fail_mode : NONE;
    truth.faulted += c->fault != NONE;
    if (c->fault == HTTP500) {
        reply(c, "500 Internal Server Error", "{\"error\":{\"message\":\"injected fault\",\"code\":500}}");
        return;
    }
    c->chat = chat;
    c->usage = *member(body, "include_usage") == 't';
    c->usage_each = c->usage && *member(body, "continuous_usage_stats") == 't';
    c->prompt_tokens = count_prompt_tokens(body);
    c->total = c->fault ? (tokens + 1) / 2 : tokens; /* stream faults strike halfway */
    c->sent = 0;
    c->streaming = true;
    if (++active > truth.peak_active) truth.peak_active = active;
    static const char head[] = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream; charset=utf-8\r\n"
                               "transfer-encoding: chunked\r\n\r\n";
    put(c, head, sizeof head - 1);
}

static void reply_truth(struct conn *c) {
    char json[1024];
    double per_request = truth.completed ? 1e-6 / truth.completed : 0;
    snprintf(json, sizeof json,
             "{\"requests\":%ld,\"completed\":%ld,\"faulted\":%ld,\"aborted\":%ld,\"tokens\":%ld,"
             "\"events\":%ld,\"mean_ttft_ms\":%.4f,\"mean_tpot_ms\":%.6f,\"mean_read_lag_ms\":%.4f,"
             "\"max_late_ms\":%.3f,\"span_s\":%.6f,\"active\":%ld,\"peak_active\":%ld,"
             "\"connections\":%ld,\"blocked_writes\":%ld}\n",
             truth.requests, truth.completed, truth.faulted, truth.aborted, truth.tokens, truth.events,
             truth.ttft_sum * per_request, truth.tpot_count ? truth.tpot_sum / truth.tpot_count / 1e6 : 0,
             truth.read_lag_sum * per_request, truth.max_late / 1e6,
             truth.requests && truth.events ? (truth.last_token - truth.first_request) / 1e9 : 0,
             active, truth.peak_active, truth.connections, truth.blocked_writes);
    reply(c, "200 OK", json);
}

static bool starts(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

/* Serves the request at the front of the input; false if it has not all arrived. */
static bool serve(struct conn *c) {
    char *head = c->in.data, *blank = strstr(head, "\r\n\r\n");
    if (!blank) return false;
    *blank = 0;
    const char *field = strcasestr(head, "\ncontent-length:");
    size_t length = field ? strtoul(field + 16, NULL, 10) : 0;
    bool wants_close = strcasestr(head, "\nconnection: close");
    bool unsupported = length > MAX_REQUEST || strcasestr(head, "\ntransfer-encoding:");
    *blank = '\r';
    if (unsupported) {
        reply(c, "400 Bad Request", "{\"error\":{\"message\":\"need a content-length within 64 MiB\"}}");
        c->close_after = true;
        return false;
    }
    char *body = blank + 4;
    size_t size = body - head + length;
    if (c->in.len < size) return false;
    char saved = head[size];
    head[size] = 0;
    if (starts(head, "POST /v1/completions ")) start_stream(c, body, false);
    else if (starts(head, "POST /v1/chat/completions ")) start_stream(c, body, true);
    else if (starts(head, "GET /health ")) reply(c, "200 OK", "");
    else if (starts(head, "POST /start_profile ") || starts(head, "POST /stop_profile ")) reply(c, "200 OK", "");
    else if (starts(head, "GET /v1/models "))
        reply(c, "200 OK", "{\"object\":\"list\",\"data\":[{\"id\":\"paced\",\"object\":\"model\"}]}");
    else if (starts(head, "GET /truth ")) reply_truth(c);
    else if (starts(head, "GET /truth?reset ")) { reply_truth(c); memset(&truth, 0, sizeof truth); }
    else reply(c, "404 Not Found", "{\"error\":{\"message\":\"not found\",\"code\":404}}");
    head[size] = saved;
    consume(&c->in, size);
    c->close_after = wants_close;
    return true;
}

/* The kernel's receive stamp tells how long the bytes waited for this server. A client
 * rightly counts that wait in its TTFT, so /truth reports it as mean_read_lag_ms. */
static void on_readable(struct conn *c) {
    static char data[1 << 16];
    union { struct cmsghdr align; char bytes[CMSG_SPACE(sizeof(struct timespec))]; } control;
    struct msghdr msg = {.msg_iov = &(struct iovec){data, sizeof data}, .msg_iovlen = 1,
                         .msg_control = &control, .msg_controllen = sizeof control};
    ssize_t n = recvmsg(c->fd, &msg, 0);
    if (n <= 0) { c->dead |= n == 0 || errno != EAGAIN; return; }
    struct cmsghdr *stamp = CMSG_FIRSTHDR(&msg);
    if (!c->streaming)
        c->read_lag = stamp ? clock_ns(CLOCK_REALTIME) - to_ns(*(struct timespec *)CMSG_DATA(stamp)) : 0;
    append(&c->in, data, n);
    c->dead |= c->in.len > 2 * MAX_REQUEST;
}

static void on_writable(struct conn *c) {
    consume(&c->out, try_send(c, c->out.data, c->out.len));
    if (!c->out.len) watch(EPOLL_CTL_MOD, c->fd, EPOLLIN);
}

/* After any activity on a connection: serve what waits, then reschedule or close it. */
static void advance(struct conn *c) {
    while (!c->dead && !c->streaming && !c->close_after && !c->out.len && c->in.len && serve(c)) {}
    if (!c->dead && (c->streaming || c->out.len || !c->close_after)) { schedule(c); return; }
    if (c->streaming) { active--; truth.aborted += !c->fault; }
    unschedule(c);
    conns[c->fd] = NULL;
    close(c->fd);
    free(c->in.data);
    free(c->out.data);
    free(c);
}

static void accept_all(int listener) {
    int fd;
    while ((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0) {
        if (fd >= MAX_FDS || !(conns[fd] = calloc(1, sizeof **conns))) { close(fd); continue; }
        conns[fd]->fd = fd;
        truth.connections++;
        watch(EPOLL_CTL_ADD, fd, EPOLLIN);
    }
    if (errno == EMFILE) die("accept");
}

/* ---- Start-up and main loop ---- */

static void usage_exit(void) {
    fputs("usage: paced_server [--host 127.0.0.1] [--port 0] [--ttft-ms 50] [--tpot-ms 10] [--tokens-per-event 1]\n"
          "         [--prompt-tokens 1024] [--max-seconds 600]\n"
          "         [--fail-every N --fail-mode http500|cut|error-event|short|stall]\n", stderr);
    exit(2);
}

static double number(double low, double high) {
    char *end;
    double value = strtod(optarg, &end);
    if (end == optarg || *end || !(value >= low && value <= high)) usage_exit();
    return value;
}

static void parse_options(int argc, char **argv) {
    static const struct option options[] = {
        {"port", 1, 0, 'p'}, {"ttft-ms", 1, 0, 'f'}, {"tpot-ms", 1, 0, 't'},
        {"tokens-per-event", 1, 0, 'e'}, {"prompt-tokens", 1, 0, 'i'}, {"fail-every", 1, 0, 'n'},
        {"fail-mode", 1, 0, 'm'}, {"max-seconds", 1, 0, 's'}, {"host", 1, 0, 'h'}, {0}};
    for (int o; (o = getopt_long(argc, argv, "", options, NULL)) != -1;) switch (o) {
        case 'p': opt.port = number(0, 65535); break;
        case 'h': opt.host = optarg; break;
        case 'f': opt.ttft_ms = number(0, 1e7); break;
        case 't': opt.tpot_ms = number(0, 1e5); break;
        case 'e': opt.per_event = number(1, MAX_PER_EVENT); break;
        case 'i': opt.prompt_tokens = number(0, 1e9); break;
        case 'n': opt.fail_every = number(1, 1e9); break;
        case 's': opt.max_seconds = number(0, 1e6); break;
        case 'm':
            for (int f = HTTP500; f <= STALL; f++)
                if (!strcmp(optarg, FAULT_NAMES[f])) opt.fail_mode = f;
            if (!opt.fail_mode) usage_exit();
            break;
        default: usage_exit();
    }
    if (optind < argc || !opt.fail_every != !opt.fail_mode) usage_exit();
}

static int listen_at_host(void) {
    int on = 1, fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(opt.port),
                                  .sin_addr.s_addr = inet_addr(opt.host)};
    socklen_t size = sizeof address;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPNS, &on, sizeof on); /* accepted sockets inherit these two */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (bind(fd, (struct sockaddr *)&address, size) || listen(fd, MAX_FDS) ||
        getsockname(fd, (struct sockaddr *)&address, &size))
        die("listen");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    return fd;
}

int main(int argc, char **argv) {
    parse_options(argc, argv);
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    created = time(NULL);
    epoll_fd = epoll_create1(0);
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK), listener = listen_at_host();
    watch(EPOLL_CTL_ADD, timer, EPOLLIN);
    watch(EPOLL_CTL_ADD, listener, EPOLLIN);

    for (int64_t deadline = now() + (int64_t)(opt.max_seconds * 1e9); now() < deadline;) {
        /* A bounded batch of writes, so that new requests are still read under overload. */
        for (int n = 0; n < 64 && heap_len && heap[1]->due <= now(); n++) {
            struct conn *c = heap[1];
            unschedule(c);
            emit_tokens(c);
            advance(c);
        }
        int64_t wake = heap_len && heap[1]->due < deadline ? heap[1]->due : deadline;
        bool idle = wake > now();
        if (idle) /* setting the timer also clears its last expiry */
            timerfd_settime(timer, TFD_TIMER_ABSTIME,
                            &(struct itimerspec){.it_value = {wake / 1000000000, wake % 1000000000}}, NULL);
        struct epoll_event ready[256];
        for (int i = 0, n = epoll_wait(epoll_fd, ready, 256, idle ? -1 : 0); i < n; i++) {
            struct conn *c = conns[ready[i].data.fd];
            if (ready[i].data.fd == listener) accept_all(listener);
            if (!c) continue;
            if (ready[i].events & EPOLLOUT && c->out.len) on_writable(c);
            if (ready[i].events & ~EPOLLOUT) on_readable(c);
            advance(c);
        }
    }
    return 0;
}
