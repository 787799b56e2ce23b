package recognize

import (
	"io"
	"net"
)

// An awsResponse gathers what the AWS SDK spreads over a chain of wrapped
// errors. Its MaxAttemptsError is looked through like any other wrapper: with
// the SDK held to one attempt, it is around every error that is worth a retry.
type awsResponse struct {
	status    int    // 0 if no response came
	code      string // the service's name for the error
	retryable bool   // the SDK asks for a retry, as it does once it has corrected for clock skew
	cutShort  bool   // the response could not be read, so its code is not known
}

// note looks at err alone, and not at what it wraps. The outermost value wins.
//
//nolint:errorlint // the caller unwraps
func (r *awsResponse) note(err error) {
	if e, ok := err.(interface{ HTTPStatusCode() int }); ok && r.status == 0 {
		r.status = e.HTTPStatusCode()
	}
	if e, ok := err.(interface{ ErrorCode() string }); ok && r.code == "" {
		r.code = e.ErrorCode()
	}
	if e, ok := err.(interface{ RetryableError() bool }); ok && e.RetryableError() {
		r.retryable = true
	}
	if _, ok := err.(net.Error); ok || err == io.ErrUnexpectedEOF {
		r.cutShort = true
	}
}

// kind follows the standard retryer of aws-sdk-go-v2.
func (r *awsResponse) kind() Kind {
	switch r.code {
	case "Throttling", "ThrottlingException", "ThrottledException", "EC2ThrottledException",
		"RequestThrottled", "RequestThrottledException", "TooManyRequestsException", "SlowDown",
		"RequestLimitExceeded", "BandwidthLimitExceeded", "LimitExceededException",
		"ProvisionedThroughputExceededException", "TransactionInProgressException", "PriorRequestNotComplete":
		return Throttled
	case "RequestTimeout", "RequestTimeoutException", "ExpiredToken", "InvalidToken", "IDPCommunicationError":
		return Transient
	}
	switch kind := httpStatus(r.status); {
	case r.retryable && kind != Throttled:
		return Transient
	case r.cutShort && kind == Answer:
		return Unknown
	default:
		return kind
	}
}
