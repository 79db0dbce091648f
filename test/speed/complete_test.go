package speed

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/api"
	"github.com/berth/berth/pkg/events"
)

// hasCall reports whether any call begins with some words.
func hasCall(words string, calls ...[]string) bool {
	all := "; " + strings.Join(slices.Concat(calls...), "; ") + ";"
	return strings.Contains(all, "; "+words+" ") || strings.Contains(all, "; "+words+";")
}

func isTimed(command string) bool {
	return hasCall(command, membersCommands, adminsCommands, launchedCommands)
}

func TestEveryCommandIsTimedOrHasAReason(t *testing.T) {
	reference, err := os.ReadFile("../../docs/reference/commands.md") // which is generated
	if err != nil {
		t.Fatal(err)
	}
	headings := regexp.MustCompile(`(?m)^## berth (.+)$`).FindAllStringSubmatch(string(reference), -1)
	if len(headings) == 0 {
		t.Fatal("the reference has no commands")
	}
	excused := slices.Concat(slices.Collect(maps.Values(untimed))...)
	for _, heading := range headings {
		if command := heading[1]; isTimed(command) == slices.Contains(excused, command) {
			t.Errorf("calls_test.go must either time berth %s, or say why it does not", command)
		}
	}
}

func TestEveryRequestIsTimed(t *testing.T) {
	for _, request := range events.RequestTypes() {
		if !isTimed(sentBy[request]) {
			t.Errorf("calls_test.go has no command that sends %s", request)
		}
	}
}

func TestEveryQueryIsTimedOverNATSAndHTTP(t *testing.T) {
	for _, query := range api.Queries {
		if isTimed(sentBy[query.Name]) {
			continue
		}
		if !hasCall(query.Name, membersQueries, adminsQueries, launchedQueries) {
			t.Errorf("calls_test.go lacks the query %s", query.Name)
		}
		if query.Path != "" && !hasRoute(t, query.Pattern()) {
			t.Errorf("calls_test.go lacks the route %s", query.Pattern())
		}
	}
}

func hasRoute(t *testing.T, pattern string) bool {
	mux := http.NewServeMux()
	mux.Handle(pattern, http.NotFoundHandler())
	return slices.ContainsFunc(slices.Concat(membersRoutes, adminsRoutes, launchedRoutes), func(route string) bool {
		method, path, _ := splitRoute(route)
		_, matched := mux.Handler(httptest.NewRequestWithContext(t.Context(), method, path, nil))
		return matched == pattern
	})
}
