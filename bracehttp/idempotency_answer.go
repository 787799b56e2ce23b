package bracehttp

import (
	"cmp"
	"maps"
	"net/http"

	"github.com/brace-go/brace/dedup"
)

var (
	problemConflict = problem{
		http.StatusConflict, "idempotency-conflict",
		"A request with this Idempotency-Key is still running. Repeat it later with the same key.",
	}
	problemMismatch = problem{
		http.StatusUnprocessableEntity, "idempotency-mismatch",
		"This Idempotency-Key was used for a request with a different method, URL or body.",
	}
	problemStoreFailure = problem{
		http.StatusServiceUnavailable, "idempotency-store-failure",
		"The Idempotency-Key could not be checked, so this request was not run. Repeat it with the same key.",
	}
	problemNotCommitted = problem{
		http.StatusServiceUnavailable, "idempotency-store-failure",
		"The request may not have been committed. Repeat it with the same Idempotency-Key.",
	}
	problemCanceled = problem{
		http.StatusServiceUnavailable, "idempotency-canceled",
		"The request was canceled, or ran out of time, before it was run. Repeat it with the same Idempotency-Key.",
	}

	// These two are 500 because clients take a 4xx to mean that nothing happened.
	problemOutcomeUnknown = problem{
		http.StatusInternalServerError, "idempotency-outcome-unknown",
		"The first request with this Idempotency-Key was interrupted and may have taken effect. It will not be run again.",
	}
	problemAnswerTooLarge = problem{
		http.StatusInternalServerError, "idempotency-answer-too-large",
		"The request with this Idempotency-Key was run, but its answer was too large to keep. It will not be run again.",
	}
)

var problemOfOutcome = map[dedup.Outcome]problem{
	dedup.Conflict: problemConflict,
	dedup.Mismatch: problemMismatch,
	dedup.Unknown:  problemOutcomeUnknown,
	dedup.Canceled: problemCanceled,
}

func answerWithoutRunning(w http.ResponseWriter, result dedup.Result) {
	switch p := cmp.Or(problemOfOutcome[result.Outcome], problemStoreFailure); {
	case result.Outcome == dedup.Replayed:
		replayAnswer(w, result.Value)
	case result.Outcome.Retryable():
		askToRetry(w, p)
	default:
		forbidRetry(w, p)
	}
}

// answerInterrupted speaks for a handler that returned in silence after its
// context ended. net/http would make that a 200, to be committed and replayed.
func answerInterrupted(w http.ResponseWriter, rollsBack bool) {
	if rollsBack {
		askToRetry(w, problemNotCommitted)
	} else {
		forbidRetry(w, problemOutcomeUnknown)
	}
}

func replayAnswer(w http.ResponseWriter, stored []byte) {
	h := w.Header()
	if len(stored) == 0 {
		h.Set(headerReplayed, "true")
		forbidRetry(w, problemAnswerTooLarge)
		return
	}
	answer, err := decodeAnswer(stored)
	if err != nil {
		// During a roll-out, a retry may reach a release that can read it.
		askToRetry(w, problemStoreFailure)
		return
	}
	maps.Copy(h, answer.header)
	h.Set(headerReplayed, "true")
	if answer.status >= http.StatusBadRequest {
		h.Set(headerShouldRetry, "false") // every retry would get this same error
	}
	w.WriteHeader(answer.status)
	_, _ = w.Write(answer.body)
}

// turnAway refuses a request that was not run. Inside [Idempotency] it frees the
// key, unless the refusal is of one step, with a writer of its own.
func turnAway(w http.ResponseWriter, r *http.Request, p problem) {
	if isHeld(w) {
		dedup.Release(r.Context())
	}
	writeProblem(w, p)
}

func askToRetry(w http.ResponseWriter, p problem) {
	w.Header().Set(headerRetryAfter, "1")
	writeProblem(w, p)
}

func forbidRetry(w http.ResponseWriter, p problem) {
	w.Header().Set(headerShouldRetry, "false")
	writeProblem(w, p)
}
