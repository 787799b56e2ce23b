package bracetest_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/bracetest"
)

func charge(context.Context) error { return nil }

// checkout is the handler under test.
func checkout(payments brace.Policy) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := payments.Do(r.Context(), charge); err != nil {
			bracehttp.WriteError(w, err)
		}
	}
}

func newPayments() *brace.Dependency {
	payments, err := brace.New(brace.Config{Name: "payments", SendKeys: true})
	if err != nil {
		log.Fatal(err)
	}
	return payments
}

// What does the handler do when payments is down?
func Example() {
	down := bracetest.NewInjector(bracetest.Config{ErrorRate: 1})
	answer := httptest.NewRecorder()
	checkout(brace.Chain(newPayments(), down))(answer, httptest.NewRequest(http.MethodPost, "/checkout", nil))
	fmt.Println(answer.Code, "after", len(down.Attempts()), "attempts with", len(down.Keys()), "key")
	// Output: 502 after 3 attempts with 1 key
}

// A lost reply is the fault that charges twice: the work is done, and the caller
// cannot know.
func Example_lostReply() {
	lossy := bracetest.NewInjector(bracetest.Config{LostReplyRate: 1})
	charges := 0
	err := brace.Chain(newPayments(), lossy).Do(brace.AtMostOnce(context.Background()), func(context.Context) error {
		charges++
		return nil
	})
	fmt.Println(charges, "charge; certainly not sent:", brace.NotSent(err))
	// Output: 1 charge; certainly not sent: false
}
