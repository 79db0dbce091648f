package gateway

import "net/http"

func (g *gateway) addDashboard(*http.ServeMux) {}
