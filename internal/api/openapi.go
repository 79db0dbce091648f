package api

import (
	"strings"

	"github.com/berth/berth/pkg/events"
)

const (
	jsonType  = "application/json"
	bytesType = "application/octet-stream"
)

func openAPI(s *schemas) object {
	paths := object{DocumentsPath + "{name}.json": object{"get": object{
		"operationId": "schema",
		"summary":     "Get this document, the AsyncAPI document or a JSON Schema",
		"security":    []object{},
		"parameters": []object{
			{
				"name":     "name",
				"in":       "path",
				"required": true,
				"schema":   object{"type": "string", "enum": DocumentNames()},
			},
		},
		"responses": object{
			"200":     response("The document", jsonType, object{"type": "object"}),
			"default": ref("responses", "Failure"),
		},
	}}}
	for _, q := range Queries {
		if q.Path != "" {
			paths[strings.Replace(q.Path, "...", "", 1)] = object{strings.ToLower(q.Method): s.operation(q)}
		}
	}
	paths[Events.Path].(object)["post"] = s.request()
	return object{
		"openapi":  "3.1.0",
		"info":     info("The HTTP API of berth, a GPU job scheduler."),
		"servers":  []object{{"url": "/", "description": "BERTH_HTTP_URL, as berth env prints it"}},
		"security": []object{{"token": []string{}}},
		"paths":    paths,
		"components": object{
			"securitySchemes": object{
				"token": object{
					"type":        "http",
					"scheme":      "bearer",
					"description": "BERTH_TOKEN, as berth env prints it",
				},
			},
			"responses": object{
				"Failure": response("Why not; after 429 or 503, ask again", jsonType, s.failure()),
			},
		},
	}
}

func response(description, mediaType string, schema object) object {
	return object{"description": description, "content": object{mediaType: object{"schema": schema}}}
}

func (s *schemas) operation(q Query) object {
	parameters := []object{}
	if name := q.pathParameter(); name != "" {
		parameters = append(parameters, object{
			"name":        name,
			"in":          "path",
			"required":    true,
			"description": "its ID or its name",
			"schema":      object{"type": "string"},
		})
	}
	for _, p := range q.Parameters {
		schema := object{"type": q.typeOf(p)}
		if schema["type"] == "array" {
			schema["items"] = object{"type": "string"}
		}
		parameters = append(parameters,
			object{"name": p.Name, "in": "query", "description": p.Description, "schema": schema})
	}
	responses := object{"default": ref("responses", "Failure")}
	if q.Name == events.QueryEvents {
		facts := object{"type": "string", "x-data": s.anyOf("Fact", events.FactTypes())}
		responses["200"] = response("Server-sent events, each with a sequence as its id and a Fact as its data",
			"text/event-stream", facts)
		responses["204"] = object{"description": "The job has ended, and all its facts have been sent"}
	} else {
		responses["200"] = response("The answer", jsonType, s.of(q.Answers))
	}
	operation := object{"operationId": q.Name, "summary": q.Summary, "parameters": parameters, "responses": responses}
	if q.Name == events.QueryPutPiece {
		operation["requestBody"] = object{"required": true, "content": object{bytesType: object{}}}
	} else if q.hasBody() {
		operation["requestBody"] = object{"required": true, "content": object{jsonType: object{"schema": s.of(q.Asks)}}}
	}
	return operation
}

func (s *schemas) request() object {
	verdict := s.anyOf("Verdict", verdictsOn(events.RequestTypes()...))
	refused := response(
		"The verdict that refuses it, or why there is none; after 429 or 503, send the same event again",
		events.ContentType, verdict)
	refused["content"].(object)[jsonType] = object{"schema": s.failure()}
	return object{
		"operationId": "request",
		"summary":     "Submit or cancel a job, book a reservation, or make any other request",
		"description": "The CloudEvents binary mode works too: the data as the body, " +
			"and the attributes as ce- headers.",
		"requestBody": object{
			"required": true,
			"content":  object{events.ContentType: object{"schema": s.anyOf("Request", events.RequestTypes())}},
		},
		"responses": object{
			"200":     response("The verdict, once it is on disk", events.ContentType, verdict),
			"default": refused,
		},
	}
}
