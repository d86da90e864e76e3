/* A minimal client for a service on the same host. docs/protocol.md gives the rules that it follows.
 *
 *   sudo apt install gcc libzmq3-dev libmsgpack-dev
 *   cc client.c -o client -lzmq -lmsgpackc      (-lmsgpack-c from msgpack-c 6 on)
 *   ./client tcp://127.0.0.1:5556
 */
#include <msgpack.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <zmq.h>

#define MAX_AGE_NS 200000000

static int equals_string(msgpack_object value, const char *text) {
    return value.type == MSGPACK_OBJECT_STR && value.via.str.size == strlen(text) &&
           memcmp(value.via.str.ptr, text, value.via.str.size) == 0;
}

/* Nil if the key is missing. */
static msgpack_object get_value(msgpack_object map, const char *key) {
    for (uint32_t i = 0; map.type == MSGPACK_OBJECT_MAP && i < map.via.map.size; i++)
        if (equals_string(map.via.map.ptr[i].key, key)) return map.via.map.ptr[i].val;
    return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
}

static uint64_t get_monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

/* Returns the reason why `fix` must not be used for control, or NULL if it is usable. */
static const char *get_rejection_reason(msgpack_object fix, const char *boot_id) {
    msgpack_object version = get_value(fix, "v"), capture_ns = get_value(fix, "t_capture_ns"), valid = get_value(fix, "valid");
    if (version.type != MSGPACK_OBJECT_POSITIVE_INTEGER || version.via.u64 != 1) return "not understood";
    if (!equals_string(get_value(fix, "source"), "live")) return "a recording";
    if (!equals_string(get_value(fix, "clock"), boot_id)) return "another host's clock";
    if (capture_ns.type != MSGPACK_OBJECT_POSITIVE_INTEGER || get_monotonic_ns() - capture_ns.via.u64 > MAX_AGE_NS) return "too old";
    if (valid.type != MSGPACK_OBJECT_BOOLEAN || !valid.via.boolean) return "not tracking";
    return get_value(fix, "roll").type == MSGPACK_OBJECT_FLOAT64 ? NULL : "not understood";
}

static void print_attitude(msgpack_object fix) {
    msgpack_object pitch = get_value(fix, "pitch"); /* nil without a lens */
    printf("roll %+.4f", get_value(fix, "roll").via.f64);
    if (pitch.type == MSGPACK_OBJECT_FLOAT64) printf(" pitch %+.4f", pitch.via.f64);
    puts(" rad");
}

int main(int argc, char **argv) {
    char boot_id[64], data[4096];
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "r");
    if (!file || fscanf(file, "%63s", boot_id) != 1) return perror("boot_id"), 1;
    fclose(file);

    void *socket = zmq_socket(zmq_ctx_new(), ZMQ_SUB);
    int yes = 1, timeout_ms = MAX_AGE_NS / 1000000;
    zmq_setsockopt(socket, ZMQ_CONFLATE, &yes, sizeof yes); /* the newest only; it must come before connecting */
    zmq_setsockopt(socket, ZMQ_RCVTIMEO, &timeout_ms, sizeof timeout_ms);
    zmq_setsockopt(socket, ZMQ_SUBSCRIBE, "", 0);
    if (zmq_connect(socket, argc > 1 ? argv[1] : "tcp://127.0.0.1:5556") != 0) return perror("connect"), 2;

    msgpack_unpacked message;
    msgpack_unpacked_init(&message);
    for (;; fflush(stdout)) {
        int size = zmq_recv(socket, data, sizeof data, 0);
        const char *reason = size < 0 ? "silence" : "not understood";
        if (size >= 0 && size <= (int)sizeof data &&
            msgpack_unpack_next(&message, data, size, NULL) == MSGPACK_UNPACK_SUCCESS)
            reason = get_rejection_reason(message.data, boot_id);
        if (reason) printf("no attitude: %s\n", reason);
        else print_attitude(message.data);
    }
}
