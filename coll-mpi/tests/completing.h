/* Completes an array of requests with any one form of MPI_Wait or MPI_Test. */
#include <sched.h>

#include "check.h"

enum { WAIT, TEST, WAITALL, TESTALL, WAITANY, TESTANY, WAITSOME, TESTSOME, GET_STATUS, FORMS };
enum { REQUESTS = 5 };

/* Each request's status has its error. */
static void complete(int form, MPI_Request requests[REQUESTS], MPI_Status statuses[REQUESTS]) {
    int left = 0;
    for (int i = 0; i < REQUESTS; i++) left += requests[i] != MPI_REQUEST_NULL;
    while (left > 0) {
        int code, done = 1, count = 1, at[REQUESTS] = {0, 1, 2, 3, 4};
        MPI_Status got[REQUESTS];
        while (form < WAITALL || form == GET_STATUS ? requests[*at] == MPI_REQUEST_NULL : 0) ++*at;
        switch (form) {
        case WAIT: code = MPI_Wait(&requests[*at], got); break;
        case TEST: code = MPI_Test(&requests[*at], &done, got); break;
        case WAITALL: code = MPI_Waitall(count = REQUESTS, requests, got); break;
        case TESTALL: code = MPI_Testall(count = REQUESTS, requests, &done, got); break;
        case WAITANY: code = MPI_Waitany(REQUESTS, requests, at, got); break;
        case TESTANY: code = MPI_Testany(REQUESTS, requests, at, &done, got); break;
        case WAITSOME: code = MPI_Waitsome(REQUESTS, requests, &count, at, got); break;
        case TESTSOME: code = MPI_Testsome(REQUESTS, requests, &count, at, got); break;
        default:
            code = MPI_Request_get_status(requests[*at], &done, got);
            if (done) CHECK(MPI_Wait(&requests[*at], MPI_STATUS_IGNORE) == code);
        }
        CHECK(form != WAITSOME || count > 0);
        for (int i = 0; i < count && done; i++, left--) {
            CHECK(requests[at[i]] == MPI_REQUEST_NULL);
            statuses[at[i]] = got[i];
            if (code != MPI_ERR_IN_STATUS) statuses[at[i]].MPI_ERROR = code;
        }
        if (!done || !count) sched_yield();
    }
}
