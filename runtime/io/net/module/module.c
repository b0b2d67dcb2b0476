/* The network module: HTTP through libcurl, and checksums through OpenSSL. */
#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "runtime/core/error.h"
#include "runtime/io/net/download.h"

enum { SECONDS_TO_CONNECT = 30, MAX_REDIRECTS = 10, MOMENT_MS = 100, HEADER_SPACE = 1 << 16 };

struct gr_download {
    CURLM *loop;
    CURL *curl;
    FILE *file;
    curl_off_t resumed; /* the bytes that the file had already */
    bool finished;
    CURLcode result;
    int write_error;
    size_t used; /* of `headers` */
    char reason[CURL_ERROR_SIZE], headers[HEADER_SPACE];
};

static size_t keep_header(char *line, size_t one, size_t length, void *context) {
    gr_download *c = context;
    if (length < sizeof c->headers - c->used) {
        memcpy(c->headers + c->used, line, length);
        c->used += length;
    }
    return one * length;
}

static size_t write_body(char *bytes, size_t one, size_t length, void *context) {
    gr_download *c = context;
    size_t written = c->file ? fwrite(bytes, one, length, c->file) : length;
    if (written < length) c->write_error = errno;
    return written;
}

static void configure(gr_download *c, const gr_download_request *request) {
    CURL *curl = c->curl;
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "grain/" GRAIN_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOBODY, c->file ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, c->resumed);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, write_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, c);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, keep_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, c);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, c->reason);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)SECONDS_TO_CONNECT);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)request->patience);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    const char *authorities = getenv("SSL_CERT_FILE");
    if (authorities && *authorities) curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    if (request->token) { /* libcurl withholds it from any other host that a redirect names */
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request->token);
    }
}

static void close_connection(gr_download *c) {
    if (!c->finished) gr_fail("it was stopped");
    if (c->file && fclose(c->file) != 0) c->write_error = errno;
    if (c->write_error) gr_fail("cannot write: %s", strerror(c->write_error));
    if (c->result != CURLE_OK)
        gr_fail("%s", *c->reason ? c->reason : curl_easy_strerror(c->result));
    if (c->loop && c->curl) curl_multi_remove_handle(c->loop, c->curl);
    curl_easy_cleanup(c->curl);
    curl_multi_cleanup(c->loop);
    free(c);
}

/* Its name is known in advance, so a link that someone has put there is not followed. */
static void open_file(gr_download *c, const char *path) {
    int file =
        open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    c->file = file >= 0 ? fdopen(file, "ab") : NULL;
    if (GR_REQUIRE(c->file, "%s", strerror(errno))) c->resumed = lseek(file, 0, SEEK_END);
    else if (file >= 0) close(file);
}

static gr_download *open_connection(const gr_download_request *request) {
    gr_download *c = calloc(1, sizeof *c);
    if (!GR_REQUIRE(c, "out of memory")) return NULL;
    c->curl = curl_easy_init();
    c->loop = curl_multi_init();
    if (request->file) open_file(c, request->file);
    if (!gr_failed() && GR_REQUIRE(c->curl && c->loop, "libcurl cannot start")) {
        configure(c, request);
        if (GR_REQUIRE(curl_multi_add_handle(c->loop, c->curl) == CURLM_OK, "libcurl cannot start"))
            return c;
    }
    close_connection(c);
    return NULL;
}

/* A name that does not resolve means no network, unless some of the file has come from there. */
static bool was_cut_off(const gr_download *c) {
    switch (c->result) {
    case CURLE_COULDNT_RESOLVE_HOST: return c->resumed > 0;
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM: return true;
    default: return false;
    }
}

static bool advance(gr_download *c, gr_response *response) {
    int running = 0, waiting;
    if (curl_multi_poll(c->loop, NULL, 0, MOMENT_MS, NULL) == CURLM_OK)
        curl_multi_perform(c->loop, &running);
    const CURLMsg *end = curl_multi_info_read(c->loop, &waiting);
    if (end) {
        c->finished = true;
        c->result = end->data.result;
    }
    curl_off_t received = 0, expected = 0, retry_after = 0;
    long status = 0;
    curl_easy_getinfo(c->curl, CURLINFO_SIZE_DOWNLOAD_T, &received);
    curl_easy_getinfo(c->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &expected);
    curl_easy_getinfo(c->curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(c->curl, CURLINFO_RETRY_AFTER, &retry_after);
    *response = (gr_response){.received = (double)(c->resumed + received),
                              .expected = expected > 0 ? (double)(c->resumed + expected) : 0,
                              .status = (int)status,
                              .headers = c->headers,
                              .retry_after = (double)retry_after,
                              .was_cut_off = was_cut_off(c)};
    return running > 0;
}

static void add_unzipped(EVP_MD_CTX *sum, const char *path) {
    unsigned char block[1 << 15];
    gzFile file = gzopen(path, "rbe");
    if (!GR_REQUIRE(file, "cannot read it back: %s", strerror(errno))) return;
    for (int got; (got = gzread(file, block, sizeof block)) > 0;)
        EVP_DigestUpdate(sum, block, (size_t)got);
    if (gzclose(file) != Z_OK) gr_fail("its gzip stream is cut short");
}

static void add_file(EVP_MD_CTX *sum, const char *path, bool as_git_does) {
    char block[1 << 15];
    struct stat about;
    FILE *file = stat(path, &about) == 0 ? fopen(path, "rbe") : NULL;
    if (!GR_REQUIRE(file, "cannot read it back: %s", strerror(errno))) return;
    if (as_git_does) {
        snprintf(block, sizeof block, "blob %lld", (long long)about.st_size);
        EVP_DigestUpdate(sum, block, strlen(block) + 1);
    }
    for (size_t got; (got = fread(block, 1, sizeof block, file)) > 0;)
        EVP_DigestUpdate(sum, block, got);
    fclose(file);
}

static void checksum(const char *path, gr_digest digest, char hex[65]) {
    EVP_MD_CTX *sum = EVP_MD_CTX_new();
    const EVP_MD *method = digest == GR_GIT_SHA1 ? EVP_sha1() : EVP_sha256();
    if (GR_REQUIRE(sum && EVP_DigestInit_ex(sum, method, NULL), "cannot start a checksum")) {
        unsigned char bytes[EVP_MAX_MD_SIZE];
        unsigned count = 0;
        if (digest == GR_SHA256_UNZIPPED) add_unzipped(sum, path);
        else add_file(sum, path, digest == GR_GIT_SHA1);
        EVP_DigestFinal_ex(sum, bytes, &count);
        for (size_t i = 0; i < count; i++) snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
    }
    EVP_MD_CTX_free(sum);
}

GR_FOR_MODULES const gr_net gr_net_module = {open_connection, advance, close_connection, checksum};
