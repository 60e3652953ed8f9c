package localregistry

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/twmb/franz-go/pkg/sr"
)

// inProcess lets a client call a handler without a socket. srfake shows its versions and
// compatibility levels only through its HTTP API.
type inProcess struct{ handler http.Handler }

func (p inProcess) RoundTrip(req *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	p.handler.ServeHTTP(recorder, req.Clone(req.Context()))
	return recorder.Result(), nil
}

// unquoted sends the schema itself where srfake sends a JSON string that holds it.
func unquoted(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		recorder := httptest.NewRecorder()
		next.ServeHTTP(recorder, req)
		body := recorder.Body.Bytes()
		if schema := ""; json.Unmarshal(body, &schema) == nil { // an error is an object
			body = []byte(schema)
		}
		w.Header().Set("Content-Type", recorder.Header().Get("Content-Type"))
		w.WriteHeader(recorder.Code)
		_, _ = w.Write(body) // fails only if the client has gone
	})
}

func refusal(status, code int, format string, args ...any) *sr.ResponseError {
	return &sr.ResponseError{StatusCode: status, ErrorCode: code, Message: fmt.Sprintf(format, args...)}
}

func respondError(w http.ResponseWriter, err error) {
	refused, ok := errors.AsType[*sr.ResponseError](err)
	if !ok {
		refused = refusal(http.StatusInternalServerError, sr.ErrStoreError.Code, "%v", err)
	}
	respond(w, refused.StatusCode, map[string]any{"error_code": refused.ErrorCode, "message": refused.Message})
}

func respond(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/vnd.schemaregistry.v1+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
