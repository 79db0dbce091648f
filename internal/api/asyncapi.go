package api

import (
	"strings"

	"github.com/berth/berth/pkg/events"
)

// asyncAPI describes berth as the application: it receives requests and queries, and sends facts.
func asyncAPI(s *schemas) object {
	d := asyncDocument{channels: object{}, operations: object{}, messages: object{}}
	caller := object{"team": object{"description": "BERTH_TEAM"}, "user": object{"description": "BERTH_USER"}}
	for _, eventType := range append(events.FactTypes(), events.RequestTypes()...) {
		d.messages[eventType] = object{
			"name":        eventType,
			"contentType": events.ContentType,
			"payload":     s.event(eventType),
		}
	}
	d.channel("facts", "berth.event.{team}.{noun}.{id}", events.FactTypes(), object{
		"team": object{"description": "a member sees their own and fleet, and an admin all"},
		"noun": object{"description": "job for everything about a job, its attempts and its tasks"},
		"id":   object{"description": "the event's subject, with ~ for a dot and %XX for other signs"},
	})
	d.operations["facts"] = object{
		"action":  "send",
		"summary": "Each fact, once it is on disk",
		"channel": channelRef("facts"),
	}

	d.channel("requests", events.RequestSubject("{team}", "{user}"), events.RequestTypes(), caller)
	d.channel("verdicts", nil, verdictsOn(events.RequestTypes()...), nil)
	for _, request := range events.RequestTypes() {
		d.operations[request] = object{
			"action":   "receive",
			"channel":  channelRef("requests"),
			"messages": messageRefs("requests", request),
			"reply": object{
				"channel":  channelRef("verdicts"),
				"messages": messageRefs("verdicts", verdictsOn(request)...),
			},
		}
	}
	for _, q := range Queries {
		asks, answers := "query."+q.Name, "answer."+q.Name
		result := object{
			"type":       "object",
			"required":   []string{"result"},
			"properties": object{"result": s.of(q.Answers)},
		}
		d.messages[asks], d.messages[answers] = object{
			"payload": s.of(q.Asks),
		}, object{
			"payload": object{"oneOf": []object{result, s.failure()}},
		}
		if q.Name == events.QueryPutPiece {
			d.messages[asks] = object{"contentType": bytesType, "payload": object{"type": "string", "format": "binary"}}
		}
		d.channel(asks, events.QuerySubject("{team}", "{user}", q.Name), []string{asks}, caller)
		d.channel(answers, nil, []string{answers}, nil)
		d.operations[asks] = object{
			"action":  "receive",
			"summary": q.Summary,
			"channel": channelRef(asks),
			"reply":   object{"channel": channelRef(answers)},
		}
	}
	return object{
		"asyncapi":           "3.0.0",
		"defaultContentType": jsonType,
		"info": info("The requests, facts and queries of berth, a GPU job scheduler, " +
			"on NATS. Replies go to the request's inbox."),
		"servers": object{
			"nats": object{
				"host":        "127.0.0.1:4222",
				"protocol":    "nats",
				"description": "NATS_URL",
				"security":    []object{ref("securitySchemes", "login")},
			},
		},
		"channels":   d.channels,
		"operations": d.operations,
		"components": object{
			"messages": d.messages,
			"securitySchemes": object{
				"login": object{
					"type":        "userPassword",
					"description": "NATS_USER and NATS_PASSWORD, as berth env prints them",
				},
			},
		},
	}
}

type asyncDocument struct{ channels, operations, messages object }

// channel takes a nil address for an inbox, which the caller chooses.
func (d asyncDocument) channel(name string, address any, messages []string, parameters object) {
	carried := object{}
	for _, message := range messages {
		carried[message] = ref("messages", message)
	}
	channel := object{"address": address, "messages": carried}
	if parameters != nil {
		channel["parameters"] = parameters
	}
	d.channels[name] = channel
}

func channelRef(name string) object { return object{"$ref": "#/channels/" + name} }

func messageRefs(channel string, messages ...string) (refs []object) {
	for _, message := range messages {
		refs = append(refs, channelRef(strings.Join([]string{channel, "messages", message}, "/")))
	}
	return refs
}
