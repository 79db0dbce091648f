// Package backup protects a stack's data: it writes backups, restores them, and checks the embedded server's files
// for damage before the server opens them.
//
// Read format.go first, which describes a backup's file. write.go makes one, load.go puts one into a server, and
// restore.go deals with what has happened since it was taken. verify.go is the check for damage.
package backup
