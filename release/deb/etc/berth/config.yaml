# The server's settings; berth schema settings describes them. After a change: systemctl restart berth
version: 1
