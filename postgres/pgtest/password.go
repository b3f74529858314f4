package pgtest

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
)

// cheapSecret returns the password as PostgreSQL stores it, hashed in one
// SCRAM iteration. The usual 4,096 cost milliseconds on every connection, and
// add nothing to 128 random bits.
func cheapSecret(password string) string {
	salt := rand.Text()
	salted := sign([]byte(password), salt+"\x00\x00\x00\x01")
	storedKey := sha256.Sum256(sign(salted, "Client Key"))
	encode := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("SCRAM-SHA-256$1:%s$%s:%s",
		encode([]byte(salt)), encode(storedKey[:]), encode(sign(salted, "Server Key")))
}

func sign(key []byte, message string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(message))
	return mac.Sum(nil)
}
