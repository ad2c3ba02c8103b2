"""The search and the confirmation, as pure logic over a trial runner and a journal."""
