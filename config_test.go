package brace_test

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestNewNamesTheFieldItsValueAndWhatIsAllowed(t *testing.T) {
	const s = time.Second
	for message, cfg := range map[string]brace.Config{
		"Config.Timeout is -1s; want 0 (the default) or more":                      {Timeout: -s},
		"Config.Observers is holding nil; want a function in each place":           {Observers: []brace.Observer{nil}},
		"RetryConfig.BaseDelay is 2s; want at most MaxDelay (1s)":                  {Retry: brace.RetryConfig{BaseDelay: 2 * s, MaxDelay: s}},
		"RetryConfig.Jitter is invalid(9); want full, decorrelated, equal or none": {Retry: brace.RetryConfig{Jitter: 9}},
		"BreakerConfig.FailureRate is 50; want a share from 0 (the default) to 1":  {Breaker: brace.BreakerConfig{FailureRate: 50}},
		"BreakerConfig.ProbeShare is NaN; want a share from 0 (the default) to 1":  {Breaker: brace.BreakerConfig{ProbeShare: math.NaN()}},
		"BulkheadConfig.MaxConcurrent is 0; want 1 or more":                        {Bulkhead: brace.BulkheadConfig{MaxQueue: 5}},
		"RateLimitConfig.PerSecond is 0; want more than 0 when Burst is set":       {RateLimit: brace.RateLimitConfig{Burst: 5}},
		"AdaptiveTimeoutConfig.Floor is 2s; want at most Ceiling (1s)":             {Timeout: s, AdaptiveTimeout: brace.AdaptiveTimeoutConfig{Floor: 2 * s}},

		"Config.Timeout is 2s; want at most Deadline (1s)":                     {Timeout: 2 * s, Deadline: s},
		"Config.DisableTimeout is true; want false when a timeout is set":      {Timeout: s, DisableTimeout: true},
		"Config.Retry.BaseDelay is 1s; want less than Deadline (1s)":           {Deadline: s, Retry: brace.RetryConfig{BaseDelay: s}},
		"Config.Breaker.SlowCall is 9s; want less than an attempt's time (5s)": {Breaker: brace.BreakerConfig{SlowCall: 9 * s}},
	} {
		cfg.Name = "payments"
		d, err := brace.New(cfg)
		assert.EqualError(t, err, "brace: "+message)
		assert.Nil(t, d)
	}
}

func TestNewReportsEveryBadFieldAtOnce(t *testing.T) {
	_, err := brace.New(brace.Config{Retry: brace.RetryConfig{MaxAttempts: -1}})
	assert.ErrorContains(t, err, "Config.Name is empty")
	assert.ErrorContains(t, err, "RetryConfig.MaxAttempts is -1")
}

func TestConstructorsPanicWithTheFieldsName(t *testing.T) {
	for field, construct := range map[string]func(){
		"NewTimeout's duration":            func() { brace.NewTimeout(0) },
		"NewDeadline's duration":           func() { brace.NewDeadline(-1) },
		"WithMinTimeLeft's duration":       func() { brace.NewDeadline(time.Second).WithMinTimeLeft(time.Minute) },
		"BackOff's base":                   func() { brace.FullJitter.BackOff(time.Minute, time.Second) },
		"RetryConfig.MaxAttempts":          func() { brace.NewRetry(brace.RetryConfig{MaxAttempts: -1}) },
		"BudgetConfig.Ratio":               func() { brace.NewBudget(brace.BudgetConfig{Ratio: 20}) },
		"BreakerConfig.OpenFor":            func() { brace.NewBreaker(brace.BreakerConfig{OpenFor: -1}) },
		"BulkheadConfig.MaxQueue":          func() { brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1, MaxWait: 1}) },
		"AdaptiveTimeoutConfig.Multiplier": func() { brace.NewAdaptiveTimeout(brace.AdaptiveTimeoutConfig{Floor: 1, Ceiling: 2, Multiplier: 4}) },
		"HedgerConfig.Quantile":            func() { brace.NewHedger(brace.HedgerConfig{Quantile: 95}) },
		"LastGoodConfig.MaxAge":            func() { brace.NewLastGood[int, int](brace.LastGoodConfig{MaxAge: -1}) },
		"Config.Name":                      func() { brace.NewGroup(brace.GroupConfig{}) },
		"NewFallback's function":           func() { brace.NewFallback(nil) },
		"policy 2 of the chain":            func() { brace.Chain(passThrough, nil) },
		"Observe's name":                   func() { brace.Observe("", passThrough) },
		"LogObserver's logger":             func() { brace.LogObserver(nil) },
	} {
		func() {
			defer func() {
				err, _ := recover().(error)
				assert.ErrorContains(t, err, "brace: "+field+" is ")
			}()
			construct()
		}()
	}
}

func TestEachLayerOfNewCanBeSwitchedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, 5*time.Second, timeLeftIn(t.Context(), newDependency(t, brace.Config{})))

		d := newDependency(t, brace.Config{
			DisableTimeout: true,
			Retry:          brace.RetryConfig{Disabled: true},
			Breaker:        brace.BreakerConfig{Disabled: true},
			AdaptiveLimit:  brace.AdaptiveLimitConfig{Disabled: true},
		})
		assert.Zero(t, timeLeftIn(t.Context(), d))
		fn := scripted(fail)
		for range 100 {
			require.Same(t, errBoom, d.Do(t.Context(), fn.run))
		}
		assert.Equal(t, 100, fn.runs)
	})
}

func TestClassifyTellsThePoliciesWhatAnErrorMeans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		declined := errors.New("card declined")
		d := newDependency(t, brace.Config{Classify: func(err error) error {
			if errors.Is(err, declined) {
				return brace.Permanent(err)
			}
			return nil
		}})
		fn := scripted(returning(declined))
		repeat(t.Context(), 50, d, fn.run)
		assert.Equal(t, 50, fn.runs, "neither retried nor refused")
		assert.ErrorIs(t, d.Do(t.Context(), fail), brace.ErrRetriesExhausted)
	})
}

func TestConfigSurvivesJSON(t *testing.T) {
	cfg := brace.Config{Name: "payments", Timeout: time.Second, Retry: brace.RetryConfig{Jitter: brace.EqualJitter}}
	text, err := json.Marshal(cfg)
	require.NoError(t, err)
	assert.Contains(t, string(text), `"jitter":"equal"`)
	var back brace.Config
	require.NoError(t, json.Unmarshal(text, &back))
	assert.Equal(t, cfg, back)
}

func TestEveryConfigFieldHasSnakeCaseTags(t *testing.T) {
	wordStart := regexp.MustCompile(`([a-z])([A-Z])`)
	configs := []reflect.Type{
		reflect.TypeFor[brace.GroupConfig](), reflect.TypeFor[brace.BudgetConfig](), reflect.TypeFor[brace.HedgerConfig](),
		reflect.TypeFor[brace.LastGoodConfig](), reflect.TypeFor[brace.IdempotencyConfig](),
	}
	for ; len(configs) > 0; configs = configs[1:] {
		for _, field := range reflect.VisibleFields(configs[0]) {
			want := strings.ToLower(wordStart.ReplaceAllString(field.Name, "${1}_$2"))
			switch field.Type.Kind() {
			case reflect.Func, reflect.Interface, reflect.Pointer, reflect.Slice:
				if field.Type == reflect.TypeFor[[]string]() {
					want += ",omitempty" // YAML would turn nil into an empty list.
				} else {
					want = "-"
				}
			case reflect.Struct:
				configs = append(configs, field.Type)
			}
			if field.IsExported() {
				assert.Equal(t, want, field.Tag.Get("json"), "%v.%s", configs[0], field.Name)
				assert.Equal(t, want, field.Tag.Get("yaml"), "%v.%s", configs[0], field.Name)
			}
		}
	}
}

func TestATimeoutWithoutAUnitIsRefused(t *testing.T) {
	var cfg brace.Config
	require.NoError(t, json.Unmarshal([]byte(`{"name": "payments", "timeout": 2, "deadline": 500}`), &cfg))
	assert.ErrorContains(t, cfg.Validate(), "Config.Timeout is 2ns; want 100µs or more (a bare number is in nanoseconds)")
	assert.ErrorContains(t, cfg.Validate(), "Config.Deadline is 500ns")
}
