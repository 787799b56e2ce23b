package bracegrpc

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
)

// answerWait is the longest that an attempt waits for a server stream's headers. Most
// failures come sooner, and a longer wait would look like a slow call to the policies.
const answerWait = time.Second

// A wireStream is one attempt's stream.
type wireStream struct {
	grpc.ClientStream
	cancel   context.CancelFunc
	finished context.Context // done when gRPC has finished the stream; the cause says how

	answered chan struct{} // closed when the headers or the end have come; nil if the client streams
	early    error         // how it ended, if that was before any headers
}

func (w *wireStream) awaitAnswer() {
	defer close(w.answered)
	header, err := w.Header()
	if header == nil && err == nil && w.finished.Err() != nil { // An inner interceptor's stream may just have none.
		err = w.RecvMsg(new(emptypb.Empty)) // Without headers there can be no message, only a status.
	}
	w.early = err
}

// endedEarly waits for the headers. If the stream ends without any, it returns how.
func (w *wireStream) endedEarly() error {
	if w.answered != nil {
		<-w.answered
	}
	return w.early
}

// failsSoon returns the stream's failure, if that comes before its attempt is due to end.
func (w *wireStream) failsSoon(attempt context.Context) error {
	wait := answerWait
	if deadline, ok := attempt.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-w.answered:
		return unlessClean(w.early)
	case <-timer.C:
		return nil
	}
}

func (w *wireStream) receive(m any) error {
	if err := w.endedEarly(); err != nil {
		return err
	}
	return w.RecvMsg(m)
}
